"""Compares the same work on two deployments, of which one holds more."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bench.backends import Backend
from bench.series import Clock, Contender
from bench.stage import Stage

# Sets a deployment up for work of some size, and returns what takes a sample of that work.
Prepare = Callable[[Backend, int], Callable[[Clock], object]]


@dataclass(frozen=True)
class Pairs:
    """A small and a large deployment of each kind."""

    stage: Stage
    small: Sequence[Backend]
    large: Sequence[Backend]

    def compare(
        self, work: str, prepare: Prepare, sizes: tuple[int, int], unit: str, times: float
    ) -> None:
        contenders = [
            Contender(f"{backend.name}, {size:,} {unit}", prepare(backend, size), backend.pids)
            for pair in zip(self.small, self.large, strict=True)
            for backend, size in zip(pair, sizes, strict=True)
        ]
        measured = self.stage.measure(work, contenders)
        for small, large in zip(measured[::2], measured[1::2], strict=True):
            self.stage.results.within(large, small, times)

    def tenfold(self, work: str, prepare: Prepare, usual: int, unit: str) -> None:
        """Work may grow as its size does, and no faster."""
        usual = self.stage.options.scaled(usual)
        self.compare(work, prepare, (usual, 10 * usual), unit, 10)


def pairs(stage: Stage) -> Pairs:
    return Pairs(stage, stage.backends(), stage.backends())
