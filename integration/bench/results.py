"""What a group measured, and how that stands against its targets."""

import statistics
from dataclasses import dataclass, field

from bench.series import Series, Unit


def show(value: float, unit: Unit) -> str:
    if unit == "count":
        return f"{value:,.0f}"
    if unit == "bytes":
        return f"{value / 2**20:,.1f} MiB" if value >= 2**20 else f"{value / 2**10:,.1f} KiB"
    digits = 0 if value >= 0.1 else 1 if value >= 0.002 else 3
    return f"{value * 1000:,.{digits}f} ms"


@dataclass(frozen=True)
class Verdict:
    ours: Series
    figure: float
    target: str
    met: bool
    against: str = ""
    ratio: str = ""


@dataclass
class Results:
    series: list[Series] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)

    def add(self, series: Series) -> Series:
        self.series.append(series)
        return series

    def faster(self, ours: Series, peer: Series, times: float) -> None:
        ratio = peer.median / ours.median
        words = f"{ratio:,.2f}x faster" if ratio >= 1 else f"{1 / ratio:,.2f}x slower"
        target = "no slower" if times == 1 else f"{times:g}x faster"
        self._against(ours, peer, words, target, ratio >= times)

    def within(self, ours: Series, other: Series, times: float, or_seconds: float = 0) -> None:
        ratio = ours.median / other.median
        target = f"within {times:g}x" + (f", or {or_seconds * 1000:g} ms" if or_seconds else "")
        met = ratio <= times or ours.median - other.median <= or_seconds
        self._against(ours, other, f"{ratio:,.2f}x", target, met)

    def fewer(self, ours: Series, peer: Series, times: float) -> None:
        """By the mean, since it is the sum that fills a disk."""
        mine, theirs = statistics.mean(ours.values), statistics.mean(peer.values)
        against, ratio = f"{peer.who}: {show(theirs, peer.unit)}", f"{theirs / mine:,.0f}x fewer"
        target = f"{times:g}x fewer, by the mean"
        self.verdicts.append(Verdict(ours, mine, target, theirs >= times * mine, against, ratio))

    def under(self, ours: Series, limit: float) -> None:
        target = f"under {show(limit, ours.unit)}"
        self.verdicts.append(Verdict(ours, ours.median, target, ours.median < limit))

    def none(self, ours: Series) -> None:
        self.verdicts.append(Verdict(ours, sum(ours.values), "none", not any(ours.values)))

    def _against(self, ours: Series, peer: Series, ratio: str, target: str, met: bool) -> None:
        against = f"{peer.who}: {show(peer.median, peer.unit)}"
        self.verdicts.append(Verdict(ours, ours.median, target, met, against, ratio))
