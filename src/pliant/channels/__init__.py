"""The front ends. Each channel adapts one user interface or transport to a `Connection`."""
