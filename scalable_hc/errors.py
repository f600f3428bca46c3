"""The errors that users can expect, with their exit codes, and the phrases that messages share."""

import difflib
import shlex
from collections.abc import Iterable
from typing import Any


class ScalableHCError(Exception):
    """An expected failure. The message names the cause and the way to mend it."""

    exit_code = 1


class ConfigError(ScalableHCError, ValueError):
    """A setting is wrong, or does not suit this table."""

    exit_code = 2


class InputError(ScalableHCError, ValueError):
    """The input is missing, damaged or cannot be clustered."""

    exit_code = 3


class StoreError(ScalableHCError):
    """The store is missing, damaged, unwritable or of a newer format."""

    exit_code = 3


class HeldBack(ScalableHCError):
    """A check kept a finished run from being published. `run` is that run; None for `predict`."""

    exit_code = 4

    def __init__(self, message: str, run: Any = None) -> None:
        super().__init__(message)
        self.run = run


class TryAgain(ScalableHCError):
    """The same command can succeed later, with no change."""

    exit_code = 75


def nearest_name(wrong: str, names: Iterable[str]) -> str | None:
    """Return the name that is spelled most like `wrong`, if any is close."""
    folded = {name.casefold(): name for name in names}
    matches = difflib.get_close_matches(wrong.casefold(), folded, n=1)
    return folded[matches[0]] if matches else None


def did_you_mean(wrong: str, names: Iterable[str]) -> str:
    """Return a sentence with the name nearest to `wrong`, or else with the first few names."""
    names = list(names)
    nearest = nearest_name(wrong, names)
    if nearest is None:
        return f"Choose from: {listing(names, 12)}."
    return f"Did you mean {nearest!r}?"


def listing(names: Iterable[str], most: int = 5) -> str:
    """Join the first few names and count the rest."""
    names = list(names)
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def counted(number: int, noun: str) -> str:
    """Return "1 row" or "2,000 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def command_to_add(store: str, summary: dict[str, Any], number: int) -> str:
    """Return the command that accepts one of a run's candidates."""
    run = ("--run", summary["run_id"]) if summary["status"] in ("held", "staged") else ()
    return shell_command("edit", store, *run, "--add", number)


def shell_command(*arguments: object) -> str:
    """Return a scalable-hc command that can be pasted into a shell."""
    return shlex.join(["scalable-hc", *map(str, arguments)])
