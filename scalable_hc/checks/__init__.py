"""Whether today's rows are enough like earlier ones for their labels to be published."""

from typing import NamedTuple, Self


class Check(NamedTuple):
    """The result of one check. `subject` says in words what `value` measures."""

    name: str
    value: float
    limit: float
    passed: bool
    holds: bool  # whether failing keeps the run from being published
    subject: str
    measured: bool = True  # if not, the value is the worst there is and the subject says why
    others: str = ""  # what else is past its limit, such as further columns that drifted

    @classmethod
    def of(cls, name: str, value: float, limit: float, subject: str, others: str = "") -> Self:
        """Judge a value. The check holds, if it fails."""
        passed = value >= limit if name == "kept" else value <= limit
        return cls(name, value, limit, passed, holds=True, subject=subject, others=others)

    def __str__(self) -> str:
        if not self.measured:
            return f"checks.{self.name}: {self.subject}"
        side = "below" if self.name == "kept" else "above"
        found = f"{self.subject} is {self.value:.4g}"
        others = self.others and f"; also {self.others}"
        return f"checks.{self.name}: {found}, {side} the limit of {self.limit:g}{others}"
