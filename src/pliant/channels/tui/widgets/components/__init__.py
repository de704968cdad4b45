"""Components that render the widgets of `pliant.protocol.widgets`, live or as static lines."""
