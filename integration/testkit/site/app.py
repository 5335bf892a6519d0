"""The sign-in site's routes. It answers to every `*.localhost` name, each a site of its own."""

import html
import json
import mimetypes
import secrets
import threading
from collections.abc import Callable
from email import message_from_bytes
from pathlib import Path
from string import Template
from typing import Self
from urllib.parse import parse_qsl, urlencode

from testkit.site.logins import COOKIE_KINDS, PASSWORD, USER, KindLogins, RotatingLogin
from testkit.site.server import Request, Response, Server

_STATIC = Path(__file__).parent / "static"
_LAYOUT = Template((_STATIC / "layout.html").read_text())


class Site:
    HOST = "app.localhost"
    SUBDOMAIN = "sub.app.localhost"
    EMBEDDED_HOST = "embed.localhost"
    SSO_HOST = "sso.localhost"
    SIGNED_IN = "#account"

    def __init__(self, port: int = 0) -> None:
        self.requests: list[Request] = []
        self.uploads: dict[str, bytes] = {}
        self.report = secrets.token_bytes(300_000)
        self.rotating = RotatingLogin()
        self.one_time_code = f"{secrets.randbelow(10**6):06}"
        # With a status here, the site answers everything with it.
        self.outage: int | None = None
        self._ticket = secrets.token_hex(16)
        self._kinds = KindLogins()
        self._account_ids: set[str] = set()
        self._lock = threading.Lock()
        self._routes: dict[str, Callable[[Request], Response]] = {
            "/": self._account,
            "/login": self._login,
            "/kinds": lambda _: _static_page("kinds.html"),
            "/kinds/exchange": self._exchange_kind,
            "/rotating": self._rotating_visit,
            "/rotating/login": lambda _: _rotated(self.rotating.issue()),
            "/files": lambda _: _static_page("files.html"),
            "/files/report": self._download,
            "/files/upload": self._upload,
            "/sso": lambda _: _static_page("sso.html"),
            "/mfa": self._mfa,
            "/mfa/provider": self._mfa_provider,
            "/controls": lambda _: _static_page("controls.html"),
            "/colour": lambda _: _static_page("colour.html"),
            "/late": lambda _: _static_page("late.html"),
            "/scripted": _scripted,
            "/challenge": _challenge,
            "/whoami": self._whoami,
            "/echo": _echo,
            "/set": _set_cookie,
            "/embed": _embed,
            "/site.css": _static_file,
            "/kinds.js": _static_file,
            "/worker.js": _static_file,
        }
        self._server = Server(port, self._respond)
        self.port = self._server.server_port

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._server.close()

    def url(self, path: str = "", host: str = HOST, **query: str) -> str:
        return f"http://{host}:{self.port}{path}" + (f"?{urlencode(query)}" if query else "")

    @property
    def policy(self) -> list[str]:
        """The flags that let a session reach all of this site's hosts."""
        others = (self.SUBDOMAIN, self.EMBEDDED_HOST, self.SSO_HOST)
        return [f"--site={self.url()}", *(f"--allow-host={host}:{self.port}" for host in others)]

    def issue_account_id(self) -> str:
        """A value for the `account` cookie, as the login form would set it."""
        account_id = secrets.token_hex(16)
        self._account_ids.add(account_id)
        return account_id

    def sign_everyone_out(self) -> None:
        self._account_ids.clear()

    def cookies_sent(self, host: str = HOST) -> list[dict[str, str]]:
        """The cookies of each request to `/echo` on a host, oldest first."""
        return [r.cookies for r in self.requests if (r.host, r.path) == (host, "/echo")]

    def _respond(self, request: Request) -> Response:
        with self._lock:
            self.requests.append(request)
            if self.outage:
                return Response(b"Try later", status=self.outage)
            route = self._routes.get(request.path)
            return route(request) if route else Response(status=404)

    def _signed_in(self, request: Request) -> bool:
        return request.cookies.get("account") in self._account_ids

    def _account(self, request: Request) -> Response:
        return _heading("Signed in" if self._signed_in(request) else "Signed out")

    def _login(self, request: Request) -> Response:
        if dict(parse_qsl(request.body.decode())) != {"user": USER, "password": PASSWORD}:
            return _static_page("login.html")
        return self._admit()

    def _admit(self) -> Response:
        cookie = f"account={self.issue_account_id()}; Path=/; HttpOnly"
        return Response(status=303, headers={"Location": "/", "Set-Cookie": cookie})

    def _mfa(self, request: Request) -> Response:
        """A password, then a one-time code, then a pop-up on another site."""
        form = dict(parse_qsl(request.body.decode()))
        if form == {"ticket": self._ticket}:
            return self._admit()
        if form == {"code": self.one_time_code}:
            return _static_page("popup.html")
        knows_password = form == {"user": USER, "password": PASSWORD}
        return _static_page("code.html" if knows_password else "login.html")

    def _mfa_provider(self, _: Request) -> Response:
        page = Template((_STATIC / "provider.html").read_text())
        return _page(page.substitute(ticket=self._ticket, client=self.url()))

    def _whoami(self, request: Request) -> Response:
        if "status" in request.query:
            return Response(status=int(request.query["status"]))
        return Response(status=200 if self._signed_in(request) else 401)

    def _exchange_kind(self, request: Request) -> Response:
        kind, mode = request.query["kind"], request.query["mode"]
        proof = request.cookies.get(kind) if kind in COOKIE_KINDS else request.body.decode()
        signed_in = mode == "login" or self._kinds.accepts(kind, proof)
        token = self._kinds.issue(kind) if signed_in and mode != "check" else None
        headers = {  # The partitioned cookie is asked for across sites.
            "Access-Control-Allow-Origin": self.url(),
            "Access-Control-Allow-Credentials": "true",
        }
        if token and kind in COOKIE_KINDS:
            headers["Set-Cookie"] = f"{kind}={token}; Path=/; {COOKIE_KINDS[kind]}"
            token = None
        body = json.dumps({"signedIn": signed_in, "token": token}).encode()
        return Response(body, "application/json", headers=headers)

    def _rotating_visit(self, request: Request) -> Response:
        token = self.rotating.exchange(request.cookies.get("rotating"))
        return _rotated(token) if token else _heading("Signed out")

    def _download(self, request: Request) -> Response:
        if not self._signed_in(request):
            return Response(status=403)
        headers = {"Content-Disposition": 'attachment; filename="report.bin"'}
        return Response(self.report, "application/octet-stream", headers=headers)

    def _upload(self, request: Request) -> Response:
        if not self._signed_in(request):
            return Response(status=403)
        header = f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode()
        for part in message_from_bytes(header + request.body).walk():
            name, content = part.get_filename(), part.get_payload(decode=True)
            if name and isinstance(content, bytes):
                self.uploads[name] = content
        return _heading("Uploaded")


def _page(content: str) -> Response:
    return Response(_LAYOUT.substitute(content=content).encode())


def _heading(text: str) -> Response:
    marker = " id=account" if text == "Signed in" else ""
    return _page(f"<h1{marker}>{html.escape(text)}</h1>")


def _static_page(name: str) -> Response:
    return _page((_STATIC / name).read_text())


def _static_file(request: Request) -> Response:
    path = _STATIC / request.path.lstrip("/")
    return Response(path.read_bytes(), mimetypes.types_map[path.suffix])


def _with_cookie(response: Response, cookie: str) -> Response:
    response.headers["Set-Cookie"] = cookie
    return response


def _rotated(token: str) -> Response:
    return _with_cookie(_heading("Signed in"), f"rotating={token}; Path=/; HttpOnly")


def _scripted(request: Request) -> Response:
    return _page(f'<script src="{html.escape(request.query["src"])}"></script>')


def _challenge(request: Request) -> Response:
    """A 401 whose script moves on, as a bot check or a silent sign-in does."""
    page = _page(f"<script>location.replace({json.dumps(request.query['then'])})</script>")
    return Response(page.body, status=401)


def _echo(request: Request) -> Response:
    return _heading(request.headers.get("Cookie", "No cookies"))


def _set_cookie(request: Request) -> Response:
    return _with_cookie(_heading("Cookie set"), request.query["cookie"])


def _embed(request: Request) -> Response:
    return _page(f'<iframe src="{html.escape(request.query["url"])}"></iframe>')
