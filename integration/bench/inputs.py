"""Profiles grown by Chromium, and storageState files. The seed decides their content."""

import hashlib
import random
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from bench.loader import CACHE
from bench.site import Site, expect
from testkit.browsers import plain_profile
from testkit.session import storage_state

_LAUNCHES = 20
# The largest must fit the vault's limit with the browser's own files.
_BYTES_MAX = 252 << 20
_SITE_DATA = ("IndexedDB", "Local Storage")
_LEVELDB_NOISE = {"LOCK", "LOG", "LOG.old"}


@dataclass(frozen=True)
class Profile:
    """A user data directory in the cache. Open a copy, never the folder itself."""

    folder: Path
    label: str

    def copy_to(self, folder: Path) -> Path:
        return Path(shutil.copytree(self.folder, folder, symlinks=True, dirs_exist_ok=True))


def profile(site: Site, mebibytes: int) -> Profile:
    page = (Path(__file__).parent / "load/pages/account.html").read_bytes()
    recipe = hashlib.sha256(page).hexdigest()[:8]
    folder = CACHE / "profiles" / f"seed-{site.seed}-{mebibytes}MiB-{recipe}"
    if not folder.exists():
        print(f"growing {folder}", file=sys.stderr)
        unfinished = folder.with_suffix(".unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        _grow(site, unfinished, mebibytes << 20)
        unfinished.rename(folder)
    return Profile(folder, f"{_size(folder) / 2**20:.0f} MiB")


def _grow(site: Site, folder: Path, size: int) -> None:
    """To about the size: LevelDB's compactions make it jump."""
    for _ in range(_LAUNCHES):
        grown = _size(folder)
        if 0.95 * size <= grown <= min(1.1 * size, _BYTES_MAX):
            return
        # A compaction that was cut short leaves files over. A launch that adds nothing drops them.
        with plain_profile(folder) as context:
            page = context.pages[0]
            page.goto(site.url("/login"))
            page.evaluate("order => grow(order)", [site.seed, 0.6 * max(0, 0.97 * size - grown)])
            site.expect_profile(page)
    raise RuntimeError(f"the profile did not settle near {size:,} bytes; try another --seed")


def _size(folder: Path) -> int:
    """Of the site's data. The browser's own files add up to 3 MiB."""
    return sum(path.stat().st_size for path in _site_files(folder))


def _site_files(folder: Path) -> list[Path]:
    paths = (path for kind in _SITE_DATA for path in (folder / "Default" / kind).rglob("*"))
    return [path for path in paths if path.is_file() and path.name not in _LEVELDB_NOISE]


def expect_same_site_data(restored: Path, original: Path) -> None:
    def digests(folder: Path) -> dict[Path, bytes]:
        files = _site_files(folder)
        return {p.relative_to(folder): hashlib.sha256(p.read_bytes()).digest() for p in files}

    wanted = digests(original)
    expect(wanted and digests(restored) == wanted, "the restored files to be the stored ones")


@dataclass(frozen=True)
class State:
    """A storageState file, and the token in the localStorage of its last origin."""

    path: Path
    last_origin: str
    last_token: str


def state(site: Site, folder: Path, origins: int) -> State:
    noise = random.Random(site.seed)
    urls = [site.url(), *(site.url(host=f"o{n}") for n in range(1, origins))]
    tokens = [noise.randbytes(50).hex() for _ in urls]
    stored = [
        {"origin": url, "localStorage": [{"name": "token", "value": token}]}
        for url, token in zip(urls, tokens, strict=True)
    ]
    path = folder / f"state-{origins}.json"
    path.write_bytes(storage_state(stored, account=site.account))
    return State(path, urls[-1], tokens[-1])
