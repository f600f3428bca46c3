"""Figures and long texts as people read them, alike in descriptions, the terminal and the page."""

from typing import Any


def percent(share: float, digits: int = 0) -> str:
    """Return a share that is rounded to neither 0% nor 100% unless it is just that."""
    least = 10.0**-digits
    if 1e-12 < share < least / 200:
        return f"<{least:g}%"
    if 1e-12 < 1 - share < least / 200:
        return f">{100 - least:g}%"
    return f"{share:.{digits}%}"


def amount(value: float, digits: int = 3) -> str:
    """Return a number with `digits` significant digits, or with all those before the point."""
    is_whole = 10 ** (digits - 1) <= abs(value) < 1e12
    return f"{value:,.0f}" if is_whole else f"{value:.{digits}g}"


def is_weak(precision: float, recall: float) -> bool:
    """Return whether a rule is wrong about most rows that meet it, or most of its segment."""
    return min(precision, recall) < 0.5


def shortened(text: str, most: int = 60) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def outcome_name(record: dict[str, Any]) -> str:
    return record["column"] + ("" if record["value"] is None else f" = {record['value']}")


def estimate_in_words(record: dict[str, Any]) -> tuple[str, str, str]:
    """Return a mean or a rate, its interval and its lift."""
    mean, low, high = (
        "-" if value is None else percent(value, 1) if record["is_rate"] else amount(value)
        for value in (record["mean"], record["low"], record["high"])
    )
    lift = "-" if record["lift"] is None else f"{record['lift']:.2f}"
    return mean, "-" if record["low"] is None else f"{low} to {high}", lift


def outcome_in_words(outcome: dict[str, Any]) -> str:
    """Return a sentence about one of a summary's `outcomes`."""
    name, explained = outcome_name(outcome), outcome["explained"]
    if outcome["mean"] is None:
        return f"Outcome {name}: no row has it yet."
    overall = f"Outcome {name}: {estimate_in_words(outcome)[0]} overall."
    if explained is None:
        return overall
    rows = ", in rows that did not steer them" if outcome["held_out"] else ""
    return f"{overall} The segments explain {percent(explained)} of its variance{rows}."
