"""Finding the embedded server, and having the `borrowser` command start it."""

import os
import re
import shutil
import socket
import stat
import subprocess
import sys
import weakref
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

from borrowser._errors import error_for
from borrowser._reasons import InternalError, InvalidArgumentError, UnavailableError

_SOCKET = "borrowser.sock"
_SOCKET_PATH_BYTES_MAX = 107
_OR_REMOTE = "set BORROWSER_URL and BORROWSER_TOKEN to use a server that runs elsewhere"


class Embedded:
    def __init__(self) -> None:
        if sys.platform != "linux":
            raise InvalidArgumentError(f"the embedded server needs Linux; {_OR_REMOTE}")
        data = Path(os.environ.get("XDG_DATA_HOME", ""))
        default = (data if data.is_absolute() else Path.home() / ".local/share") / "borrowser"
        self._home = Path(os.environ.get("BORROWSER_HOME") or default).absolute()

    @property
    def target(self) -> str:
        return f"unix://{quote(os.fsencode(self._socket))}"

    def ensure_running(self, resuming: bool = False) -> None:
        """To resume a stream, a server that died is started again, and not one that was stopped."""
        if self._answers():
            return
        # A server that stops cleanly takes its socket away.
        if resuming and not (self._home / _SOCKET).exists():
            raise UnavailableError("the embedded server was stopped; any new call starts it again")
        self._start()

    @cached_property
    def _socket(self) -> str:
        path = str(self._home / _SOCKET)
        if len(os.fsencode(path)) <= _SOCKET_PATH_BYTES_MAX:
            return path
        folder = os.open(self._home, os.O_RDONLY)
        weakref.finalize(self, os.close, folder)
        return f"/proc/self/fd/{folder}/{_SOCKET}"

    def _answers(self) -> bool:
        try:
            home = self._home.stat()
            # Whoever owns the folder owns the socket, and would be sent the logins.
            if home.st_uid != os.geteuid() or home.st_mode & stat.S_ISVTX:
                raise InvalidArgumentError(
                    f"{self._home} is shared or another user's; "
                    "set BORROWSER_HOME to a folder of your own"
                )
            with socket.socket(socket.AF_UNIX) as probe:
                probe.connect(self._socket)
        except OSError:
            return False
        return True

    def _start(self) -> None:
        command = shutil.which("borrowser")
        if command is None:
            raise InvalidArgumentError(
                f"no server runs in {self._home}, and the `borrowser` command is not on PATH; "
                f"install it, or {_OR_REMOTE}"
            )
        remote = ("BORROWSER_URL", "BORROWSER_TOKEN", "BORROWSER_TOKEN_FILE")
        env = {name: value for name, value in os.environ.items() if name not in remote}
        # Any command starts the server, and this one does next to nothing else.
        done = subprocess.run(
            [command, "borrows", "ls", "--limit", "1"],
            env=env | {"BORROWSER_HOME": str(self._home)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
        )
        if done.returncode == 0:
            return
        if found := re.search(r"^error: (.*) \[([A-Z_]+)\]$", done.stderr, re.M | re.S):
            raise error_for(found[2], found[1])
        raise InternalError(
            f"the embedded server did not start ({done.stderr.strip()}); run `borrowser doctor`"
        )
