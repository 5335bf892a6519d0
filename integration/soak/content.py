"""Versions that say who wrote them: each holds one cookie, whose value is a unique mark."""

import hashlib
import json
import random
from collections.abc import Iterable, Iterator

from borrowser import v1

# Most are the same in many versions, so that pruning meets shared chunks. The largest is staged
# in transactions of its own, before its commit.
_BALLAST_BYTES = [100_000] * 19 + [1_500_000]
_BALLAST = "Default/ballast-"
_PART_BYTES = 256 << 10


def cookie(mark: str) -> dict[str, str]:
    return {"name": "mark", "value": mark, "domain": "soak.localhost", "path": "/"}


def state_file(mark: str) -> bytes:
    return json.dumps([cookie(mark)]).encode()


def parts(mark: str, dice: random.Random) -> Iterator[v1.StatePart]:
    named = cookie(mark)
    stored = v1.Cookie(name=named["name"], value=mark, domain=named["domain"], path=named["path"])
    overlay = v1.Overlay(cookies=[stored]).SerializeToString()
    yield v1.StatePart(overlay_size=len(overlay))
    yield v1.StatePart(data=overlay)
    ballast = random.Random(dice.randrange(3)).randbytes(dice.choice(_BALLAST_BYTES))
    yield v1.StatePart(file=v1.FileHeader(path=_path_of(ballast), size=len(ballast)))
    for start in range(0, len(ballast), _PART_BYTES):
        yield v1.StatePart(data=ballast[start : start + _PART_BYTES])


def read(download: Iterable[v1.DownloadVersionResponse]) -> tuple[int, str]:
    """The version's number and mark. It fails if the version's files are not whole."""
    header, *steps = download
    entries: dict[str, bytearray] = {}
    for step in steps:
        if not step.part.HasField("data"):
            entry = entries[step.part.file.path] = bytearray()
        entry += step.part.data
    version = header.header.version
    assert sum(map(len, entries.values())) == version.size_bytes, f"{version} is not whole"
    for path, data in entries.items():
        assert not path.startswith(_BALLAST) or path == _path_of(bytes(data)), f"{path} is damaged"
    overlay = v1.Overlay.FromString(bytes(entries[""]))
    return version.number, " ".join(each.value for each in overlay.cookies)


def _path_of(ballast: bytes) -> str:
    return _BALLAST + hashlib.sha256(ballast).hexdigest()
