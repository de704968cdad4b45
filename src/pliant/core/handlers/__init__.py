"""The request handlers: one module for each module of `protocol.requests`, imported on demand."""
