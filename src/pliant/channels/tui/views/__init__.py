"""The pane that shows a live view."""

from pliant.channels.tui.views.pane import ViewPane

__all__ = ["ViewPane"]
