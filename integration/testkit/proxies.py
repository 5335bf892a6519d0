"""Upstream proxies that ask for a password, and a WebSocket server to reach through them."""

import base64
import contextlib
import http.client
import secrets
import select
import socket
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from io import BufferedIOBase
from socketserver import StreamRequestHandler, ThreadingTCPServer
from typing import ClassVar, Self
from urllib.parse import quote

from websockets.sync.server import ServerConnection, serve


class Proxy(ThreadingTCPServer, ABC):
    """Tunnels to the given ports of 127.0.0.1 and nowhere else, whichever host is asked for."""

    SCHEME: ClassVar[str]
    GRANTED: ClassVar[bytes]
    REFUSED: ClassVar[bytes]
    USER = "proxy-user"
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, *ports: int, host: str = "127.0.0.1") -> None:
        super().__init__((host, 0), _Tunnel)
        self.ports = ports
        self.address = f"{host}:{self.server_address[1]}"
        self.secret = secrets.token_hex(12)
        self.password = f"p@ss:{self.secret}"  # A URL has to escape these.
        self.connections = 0
        self.relayed = bytearray()  # All that clients sent through tunnels.

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def url(self, password: str | None = None) -> str:
        escaped = quote(password or self.password, safe="")
        return f"{self.SCHEME}://{self.USER}:{escaped}@{self.address}"

    @abstractmethod
    def handshake(self, reader: BufferedIOBase, client: socket.socket) -> int | None:
        """The port that a client asks for, or None once it has been turned away."""


class HttpProxy(Proxy):
    SCHEME = "http"
    GRANTED = b"HTTP/1.1 200 Connection established\r\n\r\n"
    REFUSED = b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n"

    def handshake(self, reader: BufferedIOBase, client: socket.socket) -> int | None:
        method, target, _ = reader.readline().decode().split()
        credentials = base64.b64encode(f"{self.USER}:{self.password}".encode()).decode()
        if http.client.parse_headers(reader)["Proxy-Authorization"] != f"Basic {credentials}":
            client.sendall(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
            return None
        if method != "CONNECT":
            client.sendall(self.REFUSED)
            return None
        return int(target.rpartition(":")[2])


class Socks5Proxy(Proxy):
    """RFC 1928, with the passwords of RFC 1929."""

    SCHEME = "socks5"
    GRANTED = b"\x05\x00\x00\x01" + bytes(6)
    REFUSED = b"\x05\x02\x00\x01" + bytes(6)

    def handshake(self, reader: BufferedIOBase, client: socket.socket) -> int | None:
        def counted() -> bytes:
            (length,) = reader.read(1)
            return reader.read(length)

        if reader.read(1) != b"\x05" or b"\x02" not in counted():
            client.sendall(b"\x05\xff")
            return None
        client.sendall(b"\x05\x02")
        offered = reader.read(1), counted(), counted()
        if offered != (b"\x01", self.USER.encode(), self.password.encode()):
            client.sendall(b"\x01\x01")
            return None
        client.sendall(b"\x01\x00")
        *_, address_type = reader.read(4)
        if address_type == 3:
            counted()
        else:
            reader.read(4 if address_type == 1 else 16)
        return int.from_bytes(reader.read(2))


class _Tunnel(StreamRequestHandler):
    server: Proxy

    def handle(self) -> None:
        self.server.connections += 1
        with contextlib.suppress(ConnectionError):
            port = self.server.handshake(self.rfile, self.connection)
            if port in self.server.ports:
                with socket.create_connection(("127.0.0.1", port)) as target:
                    self.connection.sendall(self.server.GRANTED)
                    self._relay(target)
            elif port is not None:
                self.connection.sendall(self.server.REFUSED)

    def _relay(self, target: socket.socket) -> None:
        peers = {self.connection: target, target: self.connection}
        while True:
            for source in select.select(list(peers), [], [])[0]:
                if not (data := source.recv(65536)):
                    return
                if source is self.connection:
                    self.server.relayed += data
                peers[source].sendall(data)


@contextlib.contextmanager
def websocket_echo() -> Iterator[int]:
    """The port of a server that answers a connection's first message with that message."""

    def echo(connection: ServerConnection) -> None:
        connection.send(connection.recv())

    with serve(echo, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.socket.getsockname()[1]
