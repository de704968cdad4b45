"""Input, output and session handling that the line-oriented channels share."""
