"""Which files in a run's folder are the run's own. No other file is ever deleted from it."""

import json
import re
from collections.abc import Callable
from contextlib import suppress

from scalable_hc import files
from scalable_hc.files.owner import UNFINISHED

SUMMARY = "summary.json"
WORK = "_work"  # a folder for scratch copies of the input
_BESIDE_LABELS = {
    *("config.yaml", "history.json", "report.html", WORK),
    *("examples.parquet", "profiles.parquet", "sample_ids.parquet", "segments.parquet"),
}
_IN_MODEL = {
    *("model.json", "checksums.json"),
    *("cells.parquet", "centres.parquet", "leaves.parquet", "panel.parquet", "tree.parquet"),
    *("sample.parquet", "sample_rows.parquet", "sample_texts.parquet"),
}
PART = re.compile(r"part-\d{6}\.parquet")
DRAFT = re.compile(r"\..+\.[0-9a-f]{32}\.tmp")  # as `files` names an unfinished file


def remove_run(folder: str) -> None:
    """Delete a run's files, and its folder unless somebody has put another file there."""
    _remove_own(f"{folder}/labels", _label_test(folder))
    _remove_own(f"{folder}/model", _IN_MODEL.__contains__)
    _remove_own(folder, _BESIDE_LABELS.__contains__)
    # These go last, so that a job after a crash still knows what the folder is.
    files.remove(f"{folder}/{SUMMARY}")
    _remove_own(folder, {UNFINISHED}.__contains__)


def _label_test(folder: str) -> Callable[[str], object]:
    """Return what tells a label file's name. Only a finished run has a list of them."""
    with suppress(FileNotFoundError, ValueError, TypeError, KeyError):
        return set(json.loads(files.read(f"{folder}/{SUMMARY}"))["label_files"]).__contains__
    return PART.fullmatch


def _remove_own(folder: str, is_own: Callable[[str], object]) -> None:
    names = files.entries(folder)
    own = [name for name in names if is_own(name) or DRAFT.fullmatch(name)]
    if files.is_remote(folder) and len(own) == len(names):
        files.remove(folder)  # One request then deletes many objects.
        return
    for name in own:
        files.remove(f"{folder}/{name}")
    files.remove_if_empty(folder)
