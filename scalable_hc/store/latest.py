"""`latest`, the link by which readers find the published run. The product itself reads CURRENT."""

import json
import re
from contextlib import suppress

from scalable_hc.sources import files
from scalable_hc.sources.own_output import RUN_ID

_SUMMARY = "summary.json"


def point_latest_at(store_path: str, run_id: str) -> None:
    """Leave `latest` leading to this run, or else to no run at all."""
    latest, target = f"{store_path}/latest", f"runs/{run_id}"
    if files.link_target(latest) == target:
        return
    if files.link_target(latest) is None and files.exists(latest):
        if not _is_copy_of_a_run(latest):
            return  # The name is the user's.
        _remove_copy(latest)
    files.link(latest, target)


def _is_copy_of_a_run(folder: str) -> bool:
    """Copying a store with its links followed, or to an object store, leaves such a folder."""
    with suppress(ValueError, TypeError, KeyError):
        if files.exists(f"{folder}/{_SUMMARY}"):
            run_id = json.loads(files.read(f"{folder}/{_SUMMARY}"))["run_id"]
            return re.fullmatch(RUN_ID, run_id) is not None
    return False


def _remove_copy(folder: str) -> None:
    # The summary goes last, so that a job after a crash still knows what the folder is.
    for name in files.entries(folder).keys() - {_SUMMARY}:
        files.remove(f"{folder}/{name}")
    files.remove(folder)
