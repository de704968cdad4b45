"""Fake GitHub and OpenAI sign-in servers, as strict as the real ones are documented to be."""

import json
import threading
import time
from base64 import urlsafe_b64encode
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from secrets import token_hex
from urllib.parse import parse_qsl, urlencode


def encode_base64url(data):
    return urlsafe_b64encode(data).rstrip(b"=").decode()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        with self.server.lock:
            status, answer = self.server.answer(self.path, dict(parse_qsl(form)), self.headers)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_GET = do_POST

    def log_message(self, *details):
        """Log nothing."""


class Issuer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.lock = f"http://127.0.0.1:{self.server_port}", threading.Lock()
        self.issued = []  # Every secret, oldest first.
        self.lifetime, self.renewals, self.outage = 3600, 0, False

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *details):
        self.shutdown()
        self.server_close()

    def issue(self, prefix):
        self.issued.append(prefix + token_hex(12))
        return self.issued[-1]


class GitHub(Issuer):
    def __init__(self, api):
        super().__init__()
        self.api, self.subscribed, self.expires_in = api, True, 900
        self.refusals, self.polls = ["authorization_pending"], []

    def answer(self, path, form, headers):
        assert headers["Accept"] == "application/json"
        if path == "/login/device/code":
            assert (form["scope"], bool(form["client_id"])) == ("read:user", True)
            codes = {"device_code": "device", "user_code": "WXYZ-1234", "interval": 0.01}
            return 200, codes | {"verification_uri": self.url, "expires_in": self.expires_in}
        if path == "/login/oauth/access_token":
            assert form["grant_type"] == "urn:ietf:params:oauth:grant-type:device_code"
            assert form["device_code"] == "device"
            self.polls.append(time.monotonic())
            if self.refusals:
                return 200, {"error": self.refusals.pop(0)}
            return 200, {"access_token": self.issue("ghu_")}
        assert headers["Authorization"] == f"Bearer {self.issued[0]}"
        if not self.subscribed:
            return 403, {"message": "Resource not accessible"}
        self.renewals += 1
        token = {"token": self.issue("tid="), "expires_at": time.time() + self.lifetime}
        return 200, token | {"endpoints": {"api": self.api}}


class OpenAi(Issuer):
    def __init__(self):
        super().__init__()
        self.visits, self.refresh_token = [], None
        self.claims, self.scope = {}, None  # Overrides for the correct values.

    def approve(self, page):
        """Act as the browser on the authorization URL `page`, and return the redirect URL."""
        query = dict(parse_qsl(page.removeprefix(f"{self.url}/api/accounts/authorize?")))
        assert (query["response_type"], query["code_challenge_method"]) == ("code", "S256")
        assert query["redirect_uri"].startswith("http://127.0.0.1:")
        self.visits.append(query)
        redirect_query = {"code": "the-code", "state": query["state"]}
        if query["client_id"] == "dynamic_agent_client":
            redirect_query["client_id"] = "issued-client"
        return f"{query['redirect_uri']}?{urlencode(redirect_query)}"

    def answer(self, path, form, headers):
        assert path == "/api/accounts/oauth/token"
        visit = self.visits[-1]
        assert (form["client_id"], form["resource"]) == ("issued-client", visit["resource"])
        if self.outage:
            return 500, {"error": "server_error"}
        if form["grant_type"] == "refresh_token":
            self.renewals += 1
            if form["refresh_token"] != self.refresh_token:
                self.refresh_token = None  # Reuse ends the sign-in for everybody.
                return 400, {"error": "invalid_grant"}
        else:
            assert (
                encode_base64url(sha256(form["code_verifier"].encode()).digest())
                == visit["code_challenge"]
            )
            assert (form["code"], form["redirect_uri"]) == ("the-code", visit["redirect_uri"])
        claims = {"iss": self.url, "aud": ["issued-client"], "exp": time.time() + 600}
        claims |= {"nonce": visit["nonce"]} | self.claims
        self.refresh_token = self.issue("rt_")
        return 200, {
            "refresh_token": self.refresh_token,
            "access_token": self.issue("at_"),
            "id_token": f"e30.{encode_base64url(json.dumps(claims).encode())}.signature",
            "expires_in": self.lifetime,
            "scope": self.scope or visit["scope"],
        }
