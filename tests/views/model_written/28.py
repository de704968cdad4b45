state = State(picked=None, only=False, error="")

def archived(result):
    state.update(error=result.error or "")
    refresh()

def archive(m):
    call("mail", "archive", {"id": m["id"]}, then=archived)

def draft(m):
    ask(f"Draft a reply to the message with id {m['id']!r} (read it with list_messages on the mail MCP server). "
        "Show me the draft; don't send it.")

def view():
    inbox = mcp("mail", "list_messages", {}, every=30)
    if inbox.error:
        return Column(Text(inbox.error, tone="error"), Button("Retry", lambda: refresh()))
    messages = inbox.json or []
    unread = [m for m in messages if m["unread"]]
    picked = next((m for m in messages if m["id"] == state.picked), None)
    return Column(
        Row(Stat("Messages", len(messages)), Stat("Unread", len(unread), tone="info"), Button("Refresh", lambda: refresh())),
        Checkbox("Unread only", state.only, lambda v: state.update(only=v)),
        state.error and Text(state.error, tone="error"),
        Table(unread if state.only else messages, columns=["unread", "sender", "subject"],
              format={"unread": lambda v: "●" if v else ""}, tone=lambda m: "info" if m["unread"] else None,
              on_select=lambda m: state.update(picked=m["id"]),
              actions={"Archive": archive, "Draft reply": draft}, empty="No messages"),
        picked and Column(
            Text(f"From: {picked['sender']}", tone="dim"),
            Text(picked["body"]),
            Row(Button("Archive", lambda: archive(picked)), Button("Draft reply", lambda: draft(picked))),
            title=picked["subject"]))
