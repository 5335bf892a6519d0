"""Writing a borrowed browser's downloads where the CDP client expects them.

The folder and the name come from whoever holds the CDP URL. So no file is replaced, and none is
written but where downloads belong. shared/src/downloads.rs has the same rules.
"""

import os
import re
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO

from borrowser import v1

_COPIES_MAX = 1000


class Downloads:
    def __init__(self) -> None:
        self._guid: str | None = None
        self._staged: IO[bytes] | None = None
        self._error = ""

    def take(self, part: v1.DownloadPart) -> v1.DownloadResult | None:
        """Returns the answer once a file is complete."""
        try:
            if part.guid != self._guid:
                self.abandon()
                self._guid, self._error = part.guid, ""
                self._staged = _begin(part)
            if self._staged:
                self._staged.write(part.data)
                if part.last:
                    self._staged.close()
                    _place(Path(self._staged.name), part.name)
        except (OSError, ValueError) as cause:
            self._error = f"{part.name!r} in {part.folder!r}: {cause}"
            self._discard()
        if not part.last:
            return None
        self.abandon()
        return v1.DownloadResult(guid=part.guid, error=self._error)

    def abandon(self) -> None:
        """Leaves nothing of an unfinished file."""
        self._guid = None
        self._discard()

    def _discard(self) -> None:
        staged, self._staged = self._staged, None
        if staged:
            with suppress(OSError):
                staged.close()
            with suppress(OSError):
                Path(staged.name).unlink()


def _begin(part: v1.DownloadPart) -> IO[bytes]:
    folder, name = Path(part.folder).absolute(), part.name
    # Playwright makes this in its own temporary folder, which may not be ours.
    is_playwrights = folder.is_dir() and folder.resolve().name.startswith("playwright-artifacts-")
    is_plain_name = name and Path(name).name == name and not name.startswith(".")
    if not (part.folder and is_plain_name and (is_playwrights or _is_for_downloads(folder))):
        raise ValueError(
            "downloads go only to the working, temporary or Downloads folder, and not hidden"
        )
    for missing in reversed([path for path in (folder, *folder.parents) if not path.exists()]):
        missing.mkdir(0o700, exist_ok=True)
    return tempfile.NamedTemporaryFile(dir=folder, prefix=".tmp", delete=False)


def _is_for_downloads(folder: Path) -> bool:
    # Links are resolved as far as the folder exists. A `..` beyond that counts as hidden.
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    resolved = existing.resolve() / folder.relative_to(existing)
    candidates = (Path.cwd(), Path(tempfile.gettempdir()), _download_folder())
    roots = [root.resolve() for root in candidates if root and root.is_dir()]
    return any(
        root != root.parent
        and resolved.is_relative_to(root)
        and not any(name.startswith(".") for name in resolved.relative_to(root).parts)
        for root in roots
    )


def _download_folder() -> Path | None:
    home = Path.home()
    if sys.platform != "linux":
        return home / "Downloads"
    listing = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config", "user-dirs.dirs")
    with suppress(OSError):
        if found := re.search(r'^XDG_DOWNLOAD_DIR="(.+)"', listing.read_text(), re.M):
            folder = home / re.sub(r"^\$HOME/?", "", found[1])
            return None if folder == home else folder  # The home folder means that there is none.
    return None


def _place(staged: Path, name: str) -> None:
    """A name that is taken gets a number, as it would from the browser."""
    wanted = staged.with_name(name)
    for number in range(_COPIES_MAX):
        path = wanted.with_name(f"{wanted.stem} ({number}){wanted.suffix}") if number else wanted
        with suppress(FileExistsError):
            path.touch(0o600, exist_ok=False)
            staged.replace(path)
            return
    raise FileExistsError(f"{_COPIES_MAX} files have that name already")
