"""Chromium without Borrowser, in a form that the test kit does not offer."""

import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from testkit.browsers import LOOPBACK_ONLY, executable
from testkit.process_tree import Descendants
from testkit.waiting import until

_SANDBOX_FLAGS = ("--proxy-", "--remote-debugging-", "--user-data-dir=")


def lent_flags(harness_pid: int) -> list[str]:
    """The flags of a browser that a harness runs now, less those that tie it to its sandbox."""
    with Descendants(harness_pid) as processes:
        for line in processes.command_lines:
            program, *words = line.split() or [""]
            if "chrom" in Path(program).name and "--user-data-dir" in line and "--type" not in line:
                return [word for word in words if not word.startswith(_SANDBOX_FLAGS)]
    raise RuntimeError("the harness runs no Chromium")


@contextmanager
def bare_browser(folder: Path, flags: Sequence[str]) -> Iterator[str]:
    """Yields the CDP URL of a browser to which no Playwright listens, which would slow it."""
    own = [f"--user-data-dir={folder}", "--remote-debugging-port=0", "--no-sandbox"]
    argv, announced = [executable(), *flags, *own, *LOOPBACK_ONLY], folder / "DevToolsActivePort"
    with subprocess.Popen(argv, stderr=subprocess.DEVNULL) as browser:
        try:
            until(lambda: announced.exists() and "/" in announced.read_text(), "Chromium listens")
            port, path = announced.read_text().split()
            yield f"ws://127.0.0.1:{port}{path}"
        finally:
            with Descendants(browser.pid) as helpers:  # They write to the folder until they exit.
                browser.terminate()
                helpers.all_exit()
