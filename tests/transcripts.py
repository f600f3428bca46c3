"""Follows a tutorial as its reader would, and compares what it shows with what is printed.

A `python` block whose first line is `# NAME.py` is saved under that name. In a `console` block, a
line that begins with `$ ` is a command, and the lines below it are its output, or part of it.

`python -m tests.transcripts PAGE ...` rewrites the shown lines of those pages from a fresh run.
"""

import difflib
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

READERS_FOLDER = "/home/me/shop"
LEFT_OUT = "..."
RUN_ID = re.compile(r"\d{8}T\d{6}\.\d{3}Z-[0-9a-f]{4}")
NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?")
DATE = re.compile(r"\d{4}-\d\d-\d\d")
# A backslash at the end of a line continues the command.
COMMAND_AND_OUTPUT = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.M)


class Step(NamedTuple):
    """One command of a page, with the lines that the page shows and those that it printed."""

    command: str
    shown: list[str]
    printed: list[str]
    exit_code: int


def follow(page: str, folder: Path) -> Iterator[Step]:
    """Save the page's scripts in `folder` and run its commands there, in the page's order."""
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", page, re.S | re.M):
        if language == "python":
            name = block.splitlines()[0].removeprefix("# ")
            (folder / name).write_text(block, "utf-8")
        if language == "console":
            for command, output in COMMAND_AND_OUTPUT.findall(block):
                shown = [line for line in output.splitlines() if line not in ("", LEFT_OUT)]
                yield Step(command, shown, *_run(command, folder))


def _run(command: str, folder: Path) -> tuple[list[str], int]:
    path = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    done = subprocess.run(
        ["sh", "-c", command],
        cwd=folder,
        env=os.environ | {"PATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )
    printed = done.stdout.replace(str(folder.resolve()), READERS_FOLDER)
    return printed.splitlines(), done.returncode


def says_the_same(shown: str, printed: str) -> bool:
    """Say whether two lines have the same words and nearly the same numbers, run ids apart."""
    shown, printed = RUN_ID.sub("RUN", shown), RUN_ID.sub("RUN", printed)
    if NUMBER.sub("#", shown).split() != NUMBER.sub("#", printed).split():
        return False
    if DATE.findall(shown) != DATE.findall(printed):
        return False
    return all(map(_is_close, NUMBER.findall(shown), NUMBER.findall(printed), strict=False))


def _is_close(shown: str, printed: str) -> bool:
    """Allow for the few rows that another processor rounds to the other side of a border."""
    if len(shown) == 1:  # a segment's id, or a k
        return shown == printed
    expected, found = float(shown.replace(",", "")), float(printed.replace(",", ""))
    last_digit = 10.0 ** -len(shown.partition(".")[2])
    return abs(found - expected) <= max(0.02 * expected, 3 * last_digit)


def refresh(path: Path) -> None:
    """Replace each line that the page shows with the most similar one that is printed now."""
    rest = path.read_text("utf-8")
    refreshed = ""
    with tempfile.TemporaryDirectory() as folder:
        for step in follow(rest, Path(folder)):
            before, command, rest = rest.partition(f"$ {step.command}\n")
            refreshed += before + command
            for line in step.shown:
                before, _, rest = rest.partition(f"{line}\n")
                [printed] = difflib.get_close_matches(line, step.printed, n=1, cutoff=0)
                refreshed += f"{before}{printed}\n"
    path.write_text(refreshed + rest, "utf-8")


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        refresh(Path(argument))
