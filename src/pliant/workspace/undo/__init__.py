"""The undo history, and the two ways to detect a command's writes: journal and snapshot."""
