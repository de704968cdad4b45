"""MCP servers on the official SDK. Run as a program, it serves the notes server on stdio."""

import os

import anyio
import mcp_types as types
from mcp.server import Server
from mcp.server.mcpserver import Context, MCPServer


def create_notes_server():
    server = MCPServer("notes", instructions="Notes are short.", log_level="CRITICAL")
    server.notes = []

    @server.tool()
    def save(text: str) -> str:
        """Save a note."""
        server.notes.append(text)
        return f"Saved note {len(server.notes)}."

    @server.tool()
    def listing() -> list[dict]:
        """List the notes."""
        return [{"text": text} for text in server.notes]

    @server.tool(name="odd name/" + "x" * 70)
    def odd() -> str:
        return "odd"

    @server.tool()
    def variable(name: str) -> str:
        return os.environ.get(name, "unset")

    @server.tool()
    def pid() -> str:
        return str(os.getpid())

    @server.tool()
    def crash() -> str:
        os.write(2, b"out of ink\n")
        os._exit(1)

    @server.tool()
    async def hang() -> str:
        server.notes.append("hanging")
        await anyio.sleep_forever()

    @server.tool()
    async def grow(ctx: Context) -> str:
        server.add_tool(lambda: "new", name="grown")
        await ctx.notify_tools_changed()
        return "grew"

    @server.prompt()
    def summary(topic: str, tone: str = "plain") -> str:
        """Summarise a topic."""
        return f"Summarise {topic} in a {tone} tone. See @calc.py"

    @server.resource("notes://motto")
    def motto() -> str:
        """The motto."""
        return "Write it down."

    return server


def create_paging_server(tool_count, endless=False):
    """Return a server that lists `tool_count` tools, ten per page. Its first cursor is ""."""

    async def list_tools(context, params):
        cursor = params.cursor if params else None
        start = 0 if cursor is None else int(cursor or 10)
        tools = [
            types.Tool(name=f"t{n}", description=f"Does job{n}.", input_schema={"type": "object"})
            for n in range(start, min(start + 10, tool_count))
        ]
        next_cursor = "" if start == 0 else str(start + 10)
        has_more = endless or start + 10 < tool_count
        return types.ListToolsResult(tools=tools, next_cursor=next_cursor if has_more else None)

    async def call_tool(context, params):
        return types.CallToolResult(content=[types.TextContent(text=f"ran {params.name}")])

    return Server("paging", on_list_tools=list_tools, on_call_tool=call_tool)


if __name__ == "__main__":
    create_notes_server().run()
