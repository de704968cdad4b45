"""An unexpected exception in the server writes its traceback to the error log."""

from pathlib import Path

from pliant.channels.server.browser_turns import BrowserTurn


def raise_key_error(*arguments):
    raise KeyError("missing_key")


def read_named_log(message):
    return Path(message.partition("(details in ")[2].removesuffix(")")).read_text()


async def test_browser_turn_exception_is_logged(site, monkeypatch):
    monkeypatch.setattr(BrowserTurn, "_build_context", raise_key_error)
    events = await site.turn()
    assert "in raise_key_error" in read_named_log(events.get_texts("error")[0])


async def test_route_exception_is_logged(site, monkeypatch):
    monkeypatch.setattr(BrowserTurn, "__init__", raise_key_error)
    response = await site.http.post("/agent", json={"prompt": "Fix it", "content": "<h1>"})
    assert response.status_code == 500
    assert "in raise_key_error" in read_named_log(response.json()["message"])
