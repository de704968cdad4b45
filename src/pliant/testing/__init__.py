"""A scripted model, for testing Pliant and its extensions with no account and no network."""

from pliant.testing.replies import Reply, call, calls, fail, raw, say
from pliant.testing.requests import Received
from pliant.testing.server import ScriptedModel

__all__ = ["Received", "Reply", "ScriptedModel", "call", "calls", "fail", "raw", "say"]
