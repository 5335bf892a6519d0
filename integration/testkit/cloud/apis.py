"""Each provider's routes, validation and JSON, as its published SDK and documents have them."""

import re
import secrets
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from email.message import Message
from http import HTTPStatus
from typing import Any, ClassVar, Literal

from testkit.cloud.browsers import Browser, CdpServer

LABEL = "borrowser_key"
_TIME = "2026-01-01T00:00:00Z"

Json = dict[str, Any]


@dataclass
class Switches:
    """What no provider documents. Each default is the likeliest answer."""

    client_session_id: Literal["ignored", "honoured", 400, 403, 422] = "ignored"
    idempotency_key: bool = False
    websocket_cdp_url: bool = False
    # The status of a stop of what has ended, if not the usual one. "false" is Steel's `success`.
    second_stop: int | Literal["false"] | None = None
    browserbase_stop_seconds: float = 0.0
    steel_duplicate: int | Literal["existing"] = 409
    steel_rejects_unknown_fields: bool = True
    kernel_rejects_unknown_fields: bool = False
    visible_after_seconds: float = 0.0
    label_filter: bool = True


@dataclass
class Call:
    """One request. `operation` is create, get, list, resolve, stop or unknown."""

    provider: str
    operation: str
    path: str
    target: str
    query: list[tuple[str, str]]
    headers: Message
    body: Json
    account: str
    at: float = field(default_factory=time.monotonic)

    def param(self, name: str, default: object = "") -> str:
        return dict(self.query).get(name, str(default))


@dataclass
class Reply:
    status: int
    body: Any = None
    headers: dict[str, str] = field(default_factory=dict)


class RefusedError(Exception):
    """Its arguments are a status and a message."""


def _require(condition: object, status: int, message: str) -> None:
    if not condition:
        raise RefusedError(status, message)


def _require_known(body: Json, fields: str) -> None:
    unknown = sorted(body.keys() - fields.split())
    _require(not unknown, 400, f"Unrecognized key(s) in object: {unknown}")


def _is_uuid(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", text))


class Api(ABC):
    name: ClassVar[str]
    variable: ClassVar[str]
    header: ClassVar[str]
    routes: ClassVar[dict[str, str]]
    id_field: ClassVar[str] = "id"
    cdp_field: ClassVar[str]
    prefix: ClassVar[str] = ""
    scheme: ClassVar[str] = ""

    def __init__(self, browsers: list[Browser], switches: Switches, cdp: CdpServer) -> None:
        self._browsers, self._switches, self._cdp = browsers, switches, cdp

    def route(self, method: str, path: str) -> tuple[str, str]:
        """The operation, and the id that the path names."""
        for operation, pattern in self.routes.items():
            if found := re.fullmatch(pattern, f"{method} {path}"):
                return operation, "".join(found.groups())
        return "unknown", ""

    def answer(self, call: Call) -> Reply:
        try:
            _require(call.operation != "unknown", 404, "Not Found")
            handler: Callable[[Call], Reply] = getattr(self, f"_{call.operation}")
            return handler(call)
        except RefusedError as refusal:
            return self.error(*refusal.args)

    def new_id(self) -> str:
        return str(uuid.uuid4())

    def _add(self, call: Call, labels: Any, browser_id: str | None = None) -> Browser:
        browser_id = browser_id or self.new_id()
        browser = Browser(self.name, call.account, browser_id, labels or {}, call.body)
        browser.visible_at = time.monotonic() + self._switches.visible_after_seconds
        self._browsers.append(browser)
        return browser

    def _owned(self, call: Call) -> list[Browser]:
        return [b for b in self._browsers if (b.provider, b.account) == (self.name, call.account)]

    def _visible(self, call: Call, labels: Json | None = None) -> list[Browser]:
        wanted = (labels or {}) if self._switches.label_filter else {}
        return [
            browser
            for browser in self._owned(call)
            if browser.visible_at <= time.monotonic()
            and all(k in browser.labels and v in ("", browser.labels[k]) for k, v in wanted.items())
        ]

    def _named(self, call: Call) -> Browser:
        """An id that the provider chose works at once: only look-ups by key lag."""
        for browser in self._owned(call):
            if browser.id == call.target:
                return browser
        raise RefusedError(404, "Session not found")

    def _end(self, browser: Browser, usual_second_stop: int = 200) -> None:
        status = self._switches.second_stop or usual_second_stop
        if not browser.active and status != "false" and status >= 400:
            raise RefusedError(status, "Session has already ended")
        browser.end()

    def _get(self, call: Call) -> Reply:
        return Reply(200, self._view(self._named(call)))

    @abstractmethod
    def error(self, status: int, message: str) -> Reply: ...

    @abstractmethod
    def _view(self, browser: Browser) -> Json: ...


class BrowserUse(Api):
    name, variable, header = "browser-use", "BROWSER_USE", "X-Browser-Use-API-Key"
    cdp_field, prefix = "cdpUrl", "/api/v4"
    routes: ClassVar = {
        "create": "POST /api/v[234]/browsers",
        "list": "GET /api/v[234]/browsers",
        "resolve": "GET /api/v3/browsers/client-session/([^/]+)",
        "get": "GET /api/v[234]/browsers/([^/]+)",
        "stop": "PATCH /api/v[234]/browsers/([^/]+)",
    }

    def error(self, status: int, message: str) -> Reply:
        if status == 422:
            return Reply(status, {"detail": [{"loc": ["body"], "msg": message, "type": "invalid"}]})
        reason = {"reason": "insufficient_credits"} if status == 402 else {}
        return Reply(status, {"detail": message, **reason})

    def _view(self, browser: Browser) -> Json:
        url = self._cdp.url if self._switches.websocket_cdp_url else self._cdp.discovery_url
        return {
            "id": browser.id,
            "status": "active" if browser.active else "stopped",
            "startedAt": _TIME,
            "timeoutAt": _TIME,
            "finishedAt": None if browser.active else _TIME,
            "cdpUrl": url(browser) if browser.active else None,
            "liveUrl": None,
            "metadata": browser.labels,
        }

    def _create(self, call: Call) -> Reply:
        body, mode = call.body, self._switches.client_session_id
        key, minutes = body.get("clientSessionId"), body.get("timeout", 60)
        if key and isinstance(mode, int):
            raise RefusedError(mode, "clientSessionId is not enabled")
        _require(type(minutes) is int and minutes >= 1, 422, "timeout must be at least 1")
        _require(minutes <= 240, 403, "Maximum session timeout is 4 hours (240 minutes).")
        country = body.get("proxyCountryCode") or "us"
        _require(re.fullmatch("[a-z]{2}", country), 422, "not a country code")
        repeat = call.headers.get("Idempotency-Key") if self._switches.idempotency_key else None
        for old in self._owned(call):
            same_key = key and mode == "honoured" and old.request.get("clientSessionId") == key
            if same_key or (repeat and old.idempotency_key == repeat):
                return Reply(201, self._view(old))
        browser = self._add(call, body.get("metadata"))
        browser.idempotency_key, browser.ends_at = repeat, time.monotonic() + minutes * 60
        return Reply(201, self._view(browser))

    def _resolve(self, call: Call) -> Reply:
        _require(self._switches.client_session_id == "honoured", 404, "Not Found")
        for browser in self._visible(call):
            if browser.request.get("clientSessionId") == call.target:
                return Reply(200, self._view(browser))
        raise RefusedError(404, "Session not found")

    def _named(self, call: Call) -> Browser:
        _require(_is_uuid(call.target), 422, "Input should be a valid UUID")
        return super()._named(call)

    def _list(self, call: Call) -> Reply:
        size, page = int(call.param("pageSize", 10)), int(call.param("pageNumber", 1))
        _require(1 <= size <= 100 and page >= 1, 422, "page out of range")
        terms = dict(term.partition("=")[::2] for name, term in call.query if name == "metadata")
        views = map(self._view, self._visible(call, terms))
        items = [view for view in views if call.param("filterBy") in ("", view["status"])]
        paging = {"totalItems": len(items), "pageNumber": page, "pageSize": size}
        return Reply(200, {"items": items[(page - 1) * size : page * size], **paging})

    def _stop(self, call: Call) -> Reply:
        _require(call.body.get("action") == "stop", 422, "action must be stop")
        self._end(self._named(call))
        return self._get(call)


class Browserbase(Api):
    name, variable, header, cdp_field = "browserbase", "BROWSERBASE", "X-BB-API-Key", "connectUrl"
    routes: ClassVar = {
        "create": "POST /v1/sessions",
        "list": "GET /v1/sessions",
        "get": "GET /v1/sessions/([^/]+)",
        "stop": "POST /v1/sessions/([^/]+)",
    }
    _FIELDS = "projectId timeout keepAlive region userMetadata proxies extensionId browserSettings"

    def error(self, status: int, message: str) -> Reply:
        phrase = HTTPStatus(status).phrase
        return Reply(status, {"statusCode": status, "error": phrase, "message": message})

    def _view(self, browser: Browser) -> Json:
        return dict.fromkeys(["createdAt", "updatedAt", "startedAt", "expiresAt"], _TIME) | {
            "id": browser.id,
            "projectId": "project",
            "status": "RUNNING" if browser.active else "COMPLETED",
            "proxyBytes": 0,
            "keepAlive": not browser.ends_on_disconnect,
            "region": browser.request.get("region", "us-west-2"),
            "userMetadata": browser.labels,
        }

    def _create(self, call: Call) -> Reply:
        _require_known(call.body, self._FIELDS)
        seconds = call.body.get("timeout", 300)
        _require(seconds >= 60, 400, "body/timeout must be >= 60")
        _require(seconds <= 21600, 400, "body/timeout must be <= 21600")
        browser = self._add(call, call.body.get("userMetadata"))
        browser.ends_on_disconnect = not call.body.get("keepAlive")
        browser.ends_at = time.monotonic() + seconds
        access = {"connectUrl": self._cdp.url(browser), "signingKey": browser.token}
        return Reply(201, self._view(browser) | access | {"seleniumRemoteUrl": ""})

    def _named(self, call: Call) -> Browser:
        _require(_is_uuid(call.target), 400, "Invalid Session ID")
        return super()._named(call)

    def _list(self, call: Call) -> Reply:
        terms = dict(re.findall(r"^user_metadata\['(\w+)'\]:'([^']+)'$", call.param("q")))
        _require(terms or not call.param("q"), 400, "Invalid query")
        views = map(self._view, self._visible(call, terms))
        return Reply(200, [view for view in views if call.param("status") in ("", view["status"])])

    def _stop(self, call: Call) -> Reply:
        _require(call.body.get("status") == "REQUEST_RELEASE", 400, "body/status is invalid")
        self._named(call).end(after=self._switches.browserbase_stop_seconds)
        return self._get(call)


class Steel(Api):
    name, variable, header, cdp_field = "steel", "STEEL", "steel-api-key", "websocketUrl"
    routes: ClassVar = {
        "create": "POST /v1/sessions",
        "list": "GET /v1/sessions",
        "get": "GET /v1/sessions/([^/]+)",
        "stop": "POST /v1/sessions/([^/]+)/release",
    }
    _FIELDS = """sessionId timeout inactivityTimeout dimensions useProxy proxyUrl solveCaptcha
        blockAds headless persistProfile profileId projectId namespace userAgent region
        debugConfig concurrency"""

    def route(self, method: str, path: str) -> tuple[str, str]:
        everything = (method, path) == ("POST", "/v1/sessions/release")
        return ("stop", "") if everything else super().route(method, path)

    def error(self, status: int, message: str) -> Reply:
        return Reply(status, {"error": HTTPStatus(status).phrase, "message": message})

    def _view(self, browser: Browser) -> Json:
        return dict.fromkeys(["duration", "creditsUsed", "eventCount", "proxyBytesUsed"], 0) | {
            "id": browser.id,
            "createdAt": _TIME,
            "status": "live" if browser.active else "released",
            "websocketUrl": self._cdp.url(browser),
            "debugUrl": "",
            "sessionViewerUrl": "",
            "timeout": browser.request.get("timeout", 300_000),
            "dimensions": browser.request.get("dimensions", {"width": 1920, "height": 1080}),
            "optimizeBandwidth": {},
        }

    def _create(self, call: Call) -> Reply:
        if self._switches.steel_rejects_unknown_fields:
            _require_known(call.body, self._FIELDS)
        key = call.body.get("sessionId")
        _require(key is None or _is_uuid(key), 400, "sessionId must be a UUID")
        for old in self._owned(call):
            if old.id == key:
                if self._switches.steel_duplicate == "existing":
                    return Reply(201, self._view(old))
                raise RefusedError(self._switches.steel_duplicate, "Session already exists")
        browser = self._add(call, None, key)
        browser.needs_api_key = True
        browser.ends_at = time.monotonic() + call.body.get("timeout", 300_000) / 1000
        return Reply(201, self._view(browser))

    def _get(self, call: Call) -> Reply:
        _require(self._named(call) in self._visible(call), 404, "Session not found")
        return super()._get(call)

    def _list(self, call: Call) -> Reply:
        views = [self._view(browser) for browser in self._visible(call)]
        if cursor := call.param("cursorId"):
            views = views[[view["id"] for view in views].index(cursor) + 1 :]
        views = [view for view in views if call.param("status") in ("", view["status"])]
        page = views[: int(call.param("limit", 50))]
        following = page[-1]["id"] if page != views else None
        return Reply(200, {"sessions": page, "nextCursor": following})

    def _stop(self, call: Call) -> Reply:
        success = True
        for browser in [self._named(call)] if call.target else self._owned(call):
            success = browser.active or self._switches.second_stop != "false"
            self._end(browser)
        return Reply(200, {"success": success, "message": "Released" if success else "Not live"})


class Kernel(Api):
    name, variable, header, scheme = "kernel", "KERNEL", "Authorization", "Bearer "
    id_field, cdp_field = "session_id", "cdp_ws_url"
    routes: ClassVar = {
        "create": "POST /browsers",
        "list": "GET /browsers",
        "get": "GET /browsers/([^/]+)",
        "stop": "DELETE /browsers/([^/]+)",
    }
    _FIELDS = """name tags timeout_seconds headless stealth viewport profile proxy proxy_id region
        start_url kiosk_mode gpu"""

    def error(self, status: int, message: str) -> Reply:
        return Reply(status, {"code": HTTPStatus(status).name.lower(), "message": message})

    def new_id(self) -> str:
        return secrets.token_hex(12)

    def _view(self, browser: Browser) -> Json:
        return ({} if browser.active else {"deleted_at": _TIME}) | {
            "session_id": browser.id,
            "cdp_ws_url": self._cdp.url(browser),
            "webdriver_ws_url": "",
            "created_at": _TIME,
            "headless": False,
            "stealth": False,
            "timeout_seconds": browser.request.get("timeout_seconds", 60),
            "region": browser.request.get("region", "us-east"),
            "memory": "8GiB",
            "name": browser.request.get("name"),
            "tags": browser.labels,
        }

    def _by_name(self, call: Call, name: str | None) -> Browser | None:
        named = (b for b in self._owned(call) if name and b.request.get("name") == name)
        return next((browser for browser in named if browser.active), None)

    def _create(self, call: Call) -> Reply:
        if self._switches.kernel_rejects_unknown_fields:
            _require_known(call.body, self._FIELDS)
        seconds = call.body.get("timeout_seconds", 60)
        _require(10 <= seconds <= 259_200, 400, "timeout_seconds is out of range")
        _require(not self._by_name(call, call.body.get("name")), 409, "name is in use")
        return Reply(200, self._view(self._add(call, call.body.get("tags"))))

    def _named(self, call: Call) -> Browser:
        browser = self._by_name(call, call.target)
        return browser if browser and browser in self._visible(call) else super()._named(call)

    def _get(self, call: Call) -> Reply:
        shown = self._named(call).active or call.param("include_deleted") == "true"
        _require(shown, 404, "Browser not found")
        return super()._get(call)

    def _list(self, call: Call) -> Reply:
        limit, offset = int(call.param("limit", 20)), int(call.param("offset", 0))
        _require(1 <= limit <= 100, 400, "limit is out of range")
        tags = {name[5:-1]: value for name, value in call.query if name.startswith("tags[")}
        wanted = {"active": [True], "deleted": [False], "all": [True, False]}
        states = wanted[call.param("status", "active")]
        views = [self._view(b) for b in self._visible(call, tags) if b.active in states]
        end = offset + limit
        more = end < len(views)
        headers = {"X-Has-More": str(more).lower(), "X-Next-Offset": str(end if more else 0)}
        return Reply(200, views[offset:end], headers)

    def _stop(self, call: Call) -> Reply:
        self._end(self._named(call), usual_second_stop=404)
        return Reply(204)


APIS = (BrowserUse, Browserbase, Steel, Kernel)
PROVIDERS = tuple(api.name for api in APIS)
