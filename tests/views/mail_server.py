"""A mailbox as an MCP server on stdio."""

from mcp.server.mcpserver import MCPServer

server = MCPServer("mail", log_level="CRITICAL")
inbox = {
    "m1": {"sender": "Ada", "subject": "Invoice overdue", "body": "Please pay.", "unread": True},
    "m2": {"sender": "Brook", "subject": "Lunch on Friday?", "body": "At noon.", "unread": False},
}


@server.tool()
def list_messages() -> list[dict]:
    """List the inbox."""
    return [{"id": key, **message} for key, message in inbox.items()]


@server.tool()
def archive(id: str) -> str:
    """Take a message out of the inbox."""
    return f"Archived {inbox.pop(id)['subject']}"


server.run()
