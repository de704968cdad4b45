"""Fetches the rows of a live table that are outside its current window."""

from __future__ import annotations

from pliant.protocol import widgets as w
from pliant.protocol.connection import Connection
from pliant.protocol.events import ViewFrame
from pliant.protocol.requests.views import ViewInput

MAX_ROWS = 10_000
_PAGE_SIZE = 500


async def fetch_all_rows(
    connection: Connection, session_id: str, view_id: str, table: w.Table
) -> tuple[list[w.TableRow], ViewFrame]:
    """Return up to `MAX_ROWS` rows of `table`, and the frame with its original window restored."""

    async def request_window(index: int, count: int) -> ViewFrame:
        request = ViewInput(session_id, view_id, table.id, "window", index=index, count=count)
        return await connection.request(request)

    rows: list[w.TableRow] = []
    while len(rows) < min(table.total or len(table.rows), MAX_ROWS):
        page = _find_table((await request_window(len(rows), _PAGE_SIZE)).root, table.id)
        if not page or page.offset != len(rows) or not page.rows:
            break
        rows += page.rows
    return rows, await request_window(table.offset, len(table.rows) or _PAGE_SIZE)


def _find_table(root: w.Widget | None, table_id: str) -> w.Table | None:
    return next(
        (
            widget
            for widget in w.walk_widgets(root)
            if isinstance(widget, w.Table) and widget.id == table_id
        ),
        None,
    )
