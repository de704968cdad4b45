"""`pliant acp`: the Agent Client Protocol on stdio, for editors."""
