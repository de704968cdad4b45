"""Constants that the Codex provider's registration shares with its implementation."""

PROVIDER_ID = "codex"  # Also the id of the engine.
