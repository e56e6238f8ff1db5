"""Decide who is answered: this machine or the holder of the token, and never another site's page."""

import hmac
import ipaddress
import re
from pathlib import Path

from fastapi import Request
from fastapi.responses import FileResponse, JSONResponse, RedirectResponse, Response
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

STATIC = Path(__file__).with_name("static")

_NOTHING = "default-src 'none'; base-uri 'none'; frame-ancestors 'none'"
_OWN = "; ".join(f"{kind} 'self'" for kind in "script-src style-src img-src media-src connect-src form-action".split())
DOCUMENT_POLICY = {
    "Content-Security-Policy": f"{_NOTHING}; form-action 'none'; style-src 'unsafe-inline'; img-src data:"
}
_HEADERS = {
    # With no trusted types, the browser refuses every way of turning a string into markup.
    "Content-Security-Policy": f"{_NOTHING}; {_OWN}; require-trusted-types-for 'script'; trusted-types 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    # What the library forgets must not live on in the browser's cache.
    "Cache-Control": "no-store",
}
_HOST = re.compile(r"(?:\[(?P<six>[0-9a-f:.]+)\]|(?P<name>[^:\[\]/@]+))(?::\d+)?")


def is_loopback(host: str) -> bool:
    """By its spelling alone, since another site can make its own name resolve to this machine."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class Guard:
    """Wraps the whole app, so that errors get the headers too."""

    def __init__(self, app: ASGIApp, token: str | None, port: int) -> None:
        # Browsers share cookies between the ports of a host.
        self._app, self._token, self._cookie = app, token, f"roadsift-{port}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        request = Request(scope)
        answer = self._turn_away(request) or self._ask_for_token(request) or self._app
        await answer(scope, receive, send_guarded)

    def _turn_away(self, request: Request) -> Response | None:
        headers, host = request.headers, request.headers.get("host", "").lower()
        parts = _HOST.fullmatch(host)
        if not parts or not (self._token or is_loopback(parts["six"] or parts["name"])):
            return JSONResponse({"error": "Without a token, only localhost and its addresses are answered."}, 403)
        # A link in a mail or a report may open the page, which holds no data and changes nothing by loading.
        is_link = _is_page(request) and headers.get("sec-fetch-dest") == "document"
        is_own = headers.get("sec-fetch-site", "none") in ("same-origin", "none") or is_link
        if not is_own or headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
            return JSONResponse({"error": "Requests from other sites are refused."}, 403)
        return None

    def _ask_for_token(self, request: Request) -> Response | None:
        if self._token is None or request.scope["path"].startswith("/static/"):
            return None
        if _is_page(request) and self._is_token(request.query_params.get("token", "")):
            onward = RedirectResponse("/", 303)
            onward.set_cookie(self._cookie, self._token, httponly=True, secure=request.scope["scheme"] == "https")
            return onward
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        if self._is_token(bearer if scheme.lower() == "bearer" else request.cookies.get(self._cookie, "")):
            return None
        challenge = {"WWW-Authenticate": "Bearer"}
        if _is_page(request):
            return FileResponse(STATIC / "token.html", 401, challenge)
        return JSONResponse({"error": "This needs the token that `roadsift serve` printed."}, 401, challenge)

    def _is_token(self, given: str) -> bool:
        return hmac.compare_digest(given.strip().encode(errors="replace"), (self._token or "").encode())


def _is_page(request: Request) -> bool:
    return request.method == "GET" and request.scope["path"] == "/"
