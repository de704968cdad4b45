"""The data types that the core and its channels exchange. This package does no I/O."""
