"""What the command line chose."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    rounds: int
    backends: list[str]
    doors: list[str]
    seed: int
    scale: float
    spares: int
    patience: float

    def scaled(self, amount: int, least: int = 1) -> int:
        return max(least, round(amount * self.scale))
