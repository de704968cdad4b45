"""The MCP client: starts the configured servers, and exposes their tools and prompts.

`manager` is the entry point. Only `connection`, `transports` and `auth` import the SDK.
"""

from __future__ import annotations

from pliant.api.session import Host

# Lets the hooks in `builtin.mcp` test for a manager without importing the client.
hosts_with_manager: set[Host] = set()
