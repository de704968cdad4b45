"""`pliant serve`: HTTP and SSE for web pages, and the whole protocol over WebSocket."""
