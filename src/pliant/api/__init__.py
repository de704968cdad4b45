"""The interfaces and helpers that extensions and engines may use."""
