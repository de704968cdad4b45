"""The sandbox backends: one module for each operating-system mechanism."""
