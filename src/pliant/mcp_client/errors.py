"""The MCP client's errors, which can be imported without the SDK."""

from pliant.protocol.errors import PliantError


class SessionExpiredError(PliantError):
    """The server no longer knows this client's session, and did not process the request."""
