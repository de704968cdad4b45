"""The full-screen review of a session's draft."""

from pliant.channels.tui.review.screen import ReviewScreen

__all__ = ["ReviewScreen"]
