"""Works out what versions up to 0.3.0 did not record about their exports.

Their marker holds only a run's id, and their store has no record of its fixed export.
"""

import json
import re
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq

from scalable_hc import files
from scalable_hc.errors import StoreError
from scalable_hc.files.owner import EXPORT_MARKER
from scalable_hc.store.fixed_export import FixedExport
from scalable_hc.store.folders import Store

_PART = re.compile(r"part-0\d{5}\.parquet")  # The zero tells a part's number from a date.


def parts_in(folder: str, run_id: str, store_path: str | None) -> dict[str, int]:
    """Return the size of each file that has both a part's name and its columns."""
    entries = files.entries(folder)
    names = {name for name, entry in entries.items() if entry.is_file and _PART.fullmatch(name)}
    if store_path is not None:
        with suppress(StoreError):  # The run may be gone, or another store's.
            names &= set(Store(store_path).summary(run_id)["label_files"])
    return {name: entries[name].size for name in names if _has_our_columns(f"{folder}/{name}")}


def _has_our_columns(path: str) -> bool:
    with suppress(pa.ArrowInvalid), files.open_file(path) as file:
        columns = set(pq.read_schema(file).names)
        return "segment" in columns and bool(columns & {"micro_cluster", "segment_before"})
    return False


def unrecorded_export(store: Store) -> FixedExport | None:
    """Return the fixed export of the last `run` or `update`, if such a version wrote it last."""
    published = store.history().published
    for run_id in reversed(published):
        with suppress(FileNotFoundError, StoreError, ValueError, TypeError, KeyError):
            manifest = json.loads(files.read(f"{store.folder(run_id)}/model/model.json"))
            output = manifest["settings"]["output"]
            if output["export"] and output.get("replace"):
                export = FixedExport(output["export"], output["path"])
                if not export.belongs_to(store.path):
                    return export  # A copy need not be able to reach it.
                marker = files.read(f"{export.folder}/{EXPORT_MARKER}").decode().strip()
                return export if marker in published else None
            if store.summary(run_id)["command"] in ("cut", "edit"):
                continue  # These did not take the export over.
        break
    return None
