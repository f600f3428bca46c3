"""export.json: the folder that a store keeps equal to its published labels.

The record holds the store's own address too. So a copy of the store, which nothing else tells from
the original, knows that the export is not its own.
"""

import json
from typing import NamedTuple

from scalable_hc import files
from scalable_hc.errors import StoreError


class FixedExport(NamedTuple):
    """A folder, and the address of the store that exports to it."""

    folder: str
    store: str

    def belongs_to(self, store_path: str) -> bool:
        return files.real(self.store) == files.real(store_path)


def record_path(store_path: str) -> str:
    return f"{store_path}/export.json"


def recorded(store_path: str) -> FixedExport | None:
    path = record_path(store_path)
    with files.explained(f"read {path}"):
        if not files.exists(path):
            return None
        text = files.read(path)
    try:
        fields = json.loads(text)
        return FixedExport(str(fields["folder"]), str(fields["store"]))
    except ValueError, TypeError, KeyError:
        raise StoreError(f"{path} is damaged. Delete it, and give output.export again.") from None


def record(export: FixedExport) -> None:
    if export != recorded(export.store):
        files.write(record_path(export.store), json.dumps(export._asdict(), indent=2) + "\n")


def owns(store_path: str, folder: str) -> bool:
    export = recorded(store_path)
    if export is None or not export.belongs_to(store_path):
        return False
    return files.real(export.folder) == files.real(folder)
