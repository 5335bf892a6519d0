"""The four APIs on loopback ports, with a request log and faults on demand."""

import contextlib
import json
import socket
import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Literal, Self
from urllib.parse import parse_qsl, urlsplit

from testkit.cloud.apis import APIS, LABEL, Api, Call, Reply, Switches
from testkit.cloud.browsers import Browser, CdpServer
from testkit.waiting import TIMEOUT_SECONDS

# Two accounts at each provider. Neither sees the other's browsers.
API_KEY = "emulated-key-7c1f09d2b6"
OTHER_API_KEY = "emulated-key-e48a5530af"

LOOK_UPS = ("get", "list", "resolve")


@dataclass
class Fault:
    """What goes wrong with the next `times` requests, or with all of them if that is None."""

    status: int | None = None
    message: str = "emulated trouble"
    retry_after: int | None = None
    # The request takes effect although `status` says otherwise.
    applied: bool = False
    # The connection closes with no reply, before the request takes effect or after.
    lose: Literal["before", "after"] | None = None
    # The request waits for `release`, or for `hold_seconds`, before it takes effect or after.
    hold: Literal["before", "after"] | None = None
    hold_seconds: float = TIMEOUT_SECONDS
    spoil: Literal["id", "cdp_url"] | None = None
    times: int | None = 1
    arrived: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)

    def wait_until_held(self) -> None:
        if not self.arrived.wait(TIMEOUT_SECONDS):
            raise TimeoutError("no request met the fault")

    def release(self) -> None:
        """Ends the fault, and lets held requests go on."""
        self.times = 0
        self.released.set()

    def interfere(self, moment: str, hang_up: Callable[[], None]) -> None:
        if self.lose == moment:
            hang_up()
        if self.hold == moment:
            self.arrived.set()
            self.released.wait(self.hold_seconds)


class Cloud:
    def __init__(self) -> None:
        self.switches = Switches()
        self.browsers: list[Browser] = []
        self.calls: list[Call] = []
        self.api_keys = {API_KEY, OTHER_API_KEY}
        self.cdp = CdpServer(self.browsers)
        # Picks the fault of a request for which none was injected.
        self.weather: Callable[[Call], Fault] = lambda _: Fault()
        self._faults: list[tuple[tuple[str, ...], Fault]] = []
        self._in_flight = 0
        self._changed = threading.Condition()
        apis = [kind(self.browsers, self.switches, self.cdp) for kind in APIS]
        self._servers = {api.name: _Server(self, api) for api in apis}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.heal()
        for server in self._servers.values():
            server.shutdown()
            server.server_close()
        for browser in self.browsers:
            browser.end()
        self.cdp.close()

    def base_url(self, provider: str) -> str:
        server = self._servers[provider]
        return f"http://127.0.0.1:{server.server_port}{server.api.prefix}"

    def settings(self) -> dict[str, str]:
        """Every provider's variables, so that no test can reach a live account."""
        settings = {}
        for api in APIS:
            settings[f"{api.variable}_BASE_URL"] = self.base_url(api.name)
            settings[f"{api.variable}_API_KEY"] = API_KEY
        return settings

    def inject(self, fault: Fault, *operations: str) -> Fault:
        self._faults.append((operations, fault))
        return fault

    def heal(self) -> None:
        for _, fault in self._faults:
            fault.release()

    def add_browser(self, provider: str, stranger: bool = False, **labels: str) -> Browser:
        """A browser in the account that no request made."""
        browser = Browser(provider, API_KEY, self._servers[provider].api.new_id(), labels)
        browser.stranger = stranger
        self.browsers.append(browser)
        return browser

    def add_strangers(self, count: int = 2) -> None:
        """At each provider. Every other one looks like the work of another installation."""
        for provider in self._servers:
            for number in range(count):
                labels = {LABEL: str(uuid.uuid4())} if number % 2 else {}
                self.add_browser(provider, True, **labels)

    def ours(self) -> list[Browser]:
        return [browser for browser in self.browsers if not browser.stranger]

    def running(self) -> list[str]:
        return [browser.id for browser in self.ours() if browser.active]

    def stopped_strangers(self) -> list[str]:
        return [browser.id for browser in self.browsers if browser.stranger and not browser.active]

    def requests(self, *operations: str) -> list[Call]:
        return [call for call in self.calls if call.operation in operations]

    def wait_until(self, condition: Callable[[], object], what: str) -> None:
        """For a condition that a request makes true."""
        with self._changed:
            if not self._changed.wait_for(condition, TIMEOUT_SECONDS):
                raise TimeoutError(f"gave up waiting until {what}")

    def wait_until_idle(self) -> None:
        self.wait_until(lambda: not self._in_flight, "every request has been dealt with")

    def serve(self, api: Api, call: Call, hang_up: Callable[[], None]) -> Reply:
        with self._changed:
            self.calls.append(call)
            self._in_flight += 1
            fault = self._fault_for(call)
            self._changed.notify_all()
        try:
            fault.interfere("before", hang_up)
            with self._changed:
                reply = self._answer(api, call, fault)
                self._changed.notify_all()
            fault.interfere("after", hang_up)
            return reply
        finally:
            with self._changed:
                self._in_flight -= 1
                self._changed.notify_all()

    def _fault_for(self, call: Call) -> Fault:
        for operations, fault in self._faults:
            if call.operation in operations and fault.times != 0:
                fault.times = fault.times and fault.times - 1
                return fault
        return self.weather(call)

    def _answer(self, api: Api, call: Call, fault: Fault) -> Reply:
        if call.account not in self.api_keys:
            return api.error(401, "Invalid API key")
        if fault.status:
            if fault.applied:
                api.answer(call)
            reply = api.error(fault.status, fault.message)
            if fault.retry_after:
                reply.headers["Retry-After"] = str(fault.retry_after)
            return reply
        reply = api.answer(call)
        if fault.spoil:
            reply.body |= {api.id_field: "../?"} if fault.spoil == "id" else {api.cdp_field: None}
        return reply


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, cloud: Cloud, api: Api) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.cloud, self.api = cloud, api
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # Clients are killed, and replies lost.
            super().handle()

    def do_GET(self) -> None:
        api, url = self.server.api, urlsplit(self.path)
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = json.loads(sent or "{}")
        operation, target = api.route(self.command, url.path)
        credential = self.headers.get(api.header, "")
        account = credential[len(api.scheme) :] if credential.startswith(api.scheme) else ""
        query = parse_qsl(url.query)
        call = Call(api.name, operation, url.path, target, query, self.headers, body, account)
        reply = self.server.cloud.serve(api, call, self._hang_up)
        content = b"" if reply.body is None else json.dumps(reply.body).encode()
        self.send_response(reply.status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        for name, value in reply.headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_PATCH = do_DELETE = do_GET

    def _hang_up(self) -> None:
        with contextlib.suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)

    def log_message(self, format: str, *args: object) -> None:
        """The emulator keeps a log of its own."""
