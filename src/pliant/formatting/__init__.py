"""Renders protocol data as widgets and text, for both the core and the channels."""
