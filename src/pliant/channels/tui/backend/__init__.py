"""The adapter between Textual and `tty`. No other package uses Textual's private members."""
