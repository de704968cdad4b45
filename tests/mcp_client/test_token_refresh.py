"""OAuth tokens that several workbenches share."""

import asyncio
import json
from urllib.parse import urlencode

import httpx2
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse

from pliant.protocol.requests.mcp import ListMcpServers
from tests.mcp_client.notes_server import create_paging_server
from tests.mcp_client.test_conformance import AutoResponder


class Issuer:
    """An OAuth issuer in front of an MCP server. Each refresh token is valid once."""

    def __init__(self):
        self.generation, self.expired, self.refreshes = 0, False, []

    def wrap_app(self, app):
        async def authorized_app(scope, receive, send):
            response = scope["type"] == "http" and await self._handle_request(
                Request(scope, receive)
            )
            await (response or app)(scope, receive, send)

        return authorized_app

    async def _handle_request(self, request):
        base, path = str(request.base_url).rstrip("/"), request.url.path
        if "protected-resource" in path:
            return JSONResponse({"resource": f"{base}/mcp", "authorization_servers": [base]})
        if "well-known" in path:
            endpoints = {
                f"{value}_endpoint": f"{base}/{value}" for value in ("authorization", "token")
            }
            endpoints |= {"registration_endpoint": f"{base}/register", "issuer": base}
            supported = {"response_types": ["code"], "code_challenge_methods": ["S256"]}
            return JSONResponse(
                endpoints | {f"{key}_supported": value for key, value in supported.items()}
            )
        if path == "/register":
            return JSONResponse(json.loads(await request.body()) | {"client_id": "pliant"}, 201)
        if path == "/authorization":
            query = urlencode({"code": "granted", "state": request.query_params["state"]})
            return RedirectResponse(f"{request.query_params['redirect_uri']}?{query}")
        if path == "/token":
            return self._issue_tokens(httpx2.QueryParams(await request.body()).get("refresh_token"))
        if self.expired or request.headers.get("authorization") != f"Bearer a{self.generation}":
            return JSONResponse({}, 401, {"WWW-Authenticate": 'Bearer error="invalid_token"'})
        return None

    def _issue_tokens(self, refresh_token):
        self.refreshes += [refresh_token] if refresh_token else []
        if refresh_token not in (None, f"r{self.generation}"):
            return JSONResponse({"error": "invalid_grant"}, 400)
        self.generation, self.expired = self.generation + 1, False
        tokens = {"access_token": f"a{self.generation}", "refresh_token": f"r{self.generation}"}
        return JSONResponse(tokens | {"token_type": "Bearer", "expires_in": 3600})


async def test_five_workbenches_refresh_single_use_token_once(
    open_mcp_session, serve_http, cleanup
):
    issuer = Issuer()
    config = {"url": await serve_http(create_paging_server(1), issuer.wrap_app)}
    chat = await open_mcp_session(attended=False, peer=config)
    browser = httpx2.AsyncClient(follow_redirects=True, verify=False, trust_env=False)
    user = AutoResponder(chat.connection, await cleanup.enter_async_context(browser))
    events = await chat.connection.subscribe(chat.id, answers=True)
    cleanup.callback(asyncio.create_task(user.answer_asks(events)).cancel)
    await chat.send("/mcp login peer")
    assert "is ready" in chat.output_text
    issuer.expired = True
    others = [(await open_mcp_session(peer=config)).connection for _ in range(5)]
    listings = await asyncio.gather(*(workbench.request(ListMcpServers()) for workbench in others))
    assert [listing.servers[0].status for listing in listings] == ["ready"] * 5
    assert issuer.refreshes == ["r1"]
