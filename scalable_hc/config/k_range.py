"""A range of segment counts to choose from, as in `-k 5..8`."""

from dataclasses import dataclass
from typing import Self

from scalable_hc import limits
from scalable_hc.errors import ConfigError


@dataclass(frozen=True)
class KRange:
    """Asks for the best number of segments from `low` to `high`, both included."""

    low: int
    high: int

    def __post_init__(self) -> None:
        if not 2 <= self.low <= self.high <= limits.K_RANGE:
            raise ConfigError(
                f"a range goes from low to high within 2..{limits.K_RANGE}, and {self} does not."
            )

    def __str__(self) -> str:
        return f"{self.low}..{self.high}"

    @classmethod
    def parse(cls, text: str) -> Self:
        low, _, high = (part.strip() for part in text.partition(".."))
        if not (low.isdecimal() and high.isdecimal()):
            raise ConfigError(f"a range is two whole numbers, as in 5..8, not {text!r}.")
        return cls(int(low), int(high))


def most_segments(k: tuple[int, ...] | KRange | str | None) -> int:
    """Return the largest k that some levels or a range ask for; 1 where k is left open."""
    if isinstance(k, KRange):
        return k.high
    return max(k) if isinstance(k, tuple) else 1
