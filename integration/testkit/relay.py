"""A TCP relay on loopback: an address that outlasts restarts, and a link that can go bad."""

import contextlib
import itertools
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from typing import Self


class Weather(Enum):
    CLEAR = "clear"
    CUT = "cut"
    """Connections are closed, and so is each new one."""
    STALLED = "stall"
    """Nothing passes until the link heals, and then it all arrives late."""
    DEAF = "lose replies"
    """Requests pass and replies do not. Healing closes the connections."""
    SLOW = "delay"


class Relay:
    """Each connection goes to the next of the ports that `targets` returns at that moment."""

    DELAY_SECONDS = 0.15

    def __init__(self, targets: Callable[[], Sequence[int]]) -> None:
        self._targets = targets
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self.port: int = self._listener.getsockname()[1]
        self._weather = Weather.CLEAR
        self._changed = threading.Condition()
        self._sockets: set[socket.socket] = set()

    def __enter__(self) -> Self:
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._set(Weather.CUT)
        _hang_up(self._listener)
        self._listener.close()

    @contextlib.contextmanager
    def suffering(self, weather: Weather) -> Iterator[None]:
        self._set(weather)
        try:
            yield
        finally:
            self._set(Weather.CLEAR)

    def hang_up(self) -> None:
        """Closes the connections that there are now."""
        with self._changed:
            for each in self._sockets:
                _hang_up(each)

    def _set(self, weather: Weather) -> None:
        with self._changed:
            if weather is Weather.CUT or self._weather is Weather.DEAF:
                self.hang_up()
            self._weather = weather
            self._changed.notify_all()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            for turn in itertools.count():
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(client, turn), daemon=True).start()

    def _serve(self, client: socket.socket, turn: int) -> None:
        with client, socket.socket() as server, contextlib.suppress(OSError):
            if not (ports := self._targets()):
                return
            server.connect(("127.0.0.1", ports[turn % len(ports)]))
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with self._changed:
                if self._weather is Weather.CUT:
                    return
                self._sockets |= {client, server}
            held = (Weather.STALLED, Weather.DEAF)
            replies = threading.Thread(target=self._pump, args=(server, client, held), daemon=True)
            replies.start()
            self._pump(client, server, (Weather.STALLED,))
            replies.join()
            with self._changed:
                self._sockets -= {client, server}

    def _pump(self, source: socket.socket, sink: socket.socket, held: Sequence[Weather]) -> None:
        with contextlib.suppress(OSError):
            while True:
                data = source.recv(1 << 20)
                with self._changed:  # The end of the stream is held up like its bytes.
                    self._changed.wait_for(lambda: self._weather not in held)
                if not data:
                    break
                if self._weather is Weather.SLOW:
                    time.sleep(self.DELAY_SECONDS)
                sink.sendall(data)
        _hang_up(sink)


def _hang_up(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
