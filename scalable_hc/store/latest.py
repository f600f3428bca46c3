"""`latest`, the link by which readers find the published run. The product itself reads CURRENT."""

import json
import re
from contextlib import suppress

from scalable_hc import files
from scalable_hc.files.owner import RUN_ID
from scalable_hc.store.run_files import SUMMARY, remove_run


def point_latest_at(store_path: str, run_id: str) -> bool:
    """Leave `latest` leading to this run, or else to no run at all.

    Return False if somebody else's files have the name.
    """
    latest, target = f"{store_path}/latest", f"runs/{run_id}"
    if files.link_target(latest) == target:
        return True
    if files.link_target(latest) is None and files.exists(latest):
        if _is_copy_of_a_run(latest):
            remove_run(latest)
        files.remove_if_empty(latest)
        if files.exists(latest):
            return False
    files.link(latest, target)
    return True


def _is_copy_of_a_run(folder: str) -> bool:
    """Copying a store with its links followed, or to an object store, leaves such a folder."""
    with suppress(ValueError, TypeError, KeyError):
        if files.exists(f"{folder}/{SUMMARY}"):
            run_id = json.loads(files.read(f"{folder}/{SUMMARY}"))["run_id"]
            return re.fullmatch(RUN_ID, run_id) is not None
    return False
