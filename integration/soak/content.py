"""Versions that say who wrote them: each holds one cookie, whose value is a unique mark."""

import json
import random
from collections.abc import Iterable, Iterator

from borrowser import v1

# Most are the same in many versions, so that pruning meets shared chunks. The largest is staged
# in transactions of its own, before its commit.
_BALLAST_BYTES = [100_000] * 19 + [1_500_000]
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
    yield v1.StatePart(file=v1.FileHeader(path="Default/ballast", size=len(ballast)))
    for start in range(0, len(ballast), _PART_BYTES):
        yield v1.StatePart(data=ballast[start : start + _PART_BYTES])


def read(download: Iterable[v1.DownloadVersionResponse]) -> tuple[int, str]:
    """The version's number and mark."""
    header, *steps = download
    size = steps[0].part.overlay_size
    overlay = v1.Overlay.FromString(b"".join(step.part.data for step in steps)[:size])
    return header.header.version.number, " ".join(each.value for each in overlay.cookies)
