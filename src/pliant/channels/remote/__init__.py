"""A `Connection` to a Pliant server over WebSocket."""
