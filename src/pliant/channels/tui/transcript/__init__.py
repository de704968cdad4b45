"""Renders the conversation as lines. Only visible entries are laid out."""
