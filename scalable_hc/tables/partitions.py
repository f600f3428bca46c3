"""Chooses among key=value folders, before the files in them are opened."""

import posixpath

from scalable_hc import files
from scalable_hc.arrays import texts
from scalable_hc.errors import InputError, listing
from scalable_hc.tables.discover import Found, check_marker
from scalable_hc.tables.filters import Condition
from scalable_hc.tables.parquet.shards import read_footers
from scalable_hc.tables.selection import Selection, newest


def skip_folders(found: list[Found], conditions: list[Condition]) -> list[Found]:
    """Drop the shards whose folder keys fail the filter, without opening them."""
    for condition in conditions:
        name = condition.column
        keyed = [file for file in found if name in file.keys]
        if not keyed:
            continue
        failing = {file.path for file in keyed if not condition.holds_for_key(file.keys[name])}
        witness = next((file for file in keyed if file.path not in failing), keyed[0])
        if _stores_its_key(witness, name):
            continue  # The column inside the files wins, so the folders prove nothing.
        condition.check_keys({file.keys[name] for file in keyed})
        if len(failing) == len(found):
            keys = listing(dict.fromkeys(str(file.keys[name]) for file in keyed))
            raise InputError(f"No folder passes input.filter {list(condition)}. They hold: {keys}.")
        found = [file for file in found if file.path not in failing]
    return found


def _stores_its_key(file: Found, name: str) -> bool:
    if file.is_csv:
        return False
    [footer] = read_footers([file])
    return name not in footer.shard.keys


def newest_folders(found: list[Found], selection: Selection) -> tuple[list[Found], str | None]:
    """Return the shards in the newest folders of `input.latest`, and their key, if it is one."""
    name = selection.latest
    if name is None or not any(name in file.keys for file in found):
        return found, None
    for file in found:
        if name not in file.keys:
            raise InputError(
                f"input.latest: {file.path} is in no {name}= folder. Move it into one."
            )
    found = skip_folders(found, selection.on_latest)
    key = str(newest(texts({file.keys[name] for file in found}), name))
    return [file for file in found if file.keys[name] == key], key


def check_marker_above(marker: str, found: list[Found]) -> None:
    """Wait for a marker in each shard's folder, or above it as far as the table's own folder."""
    for folder in dict.fromkeys(posixpath.dirname(file.path) for file in found):
        places = [folder]
        while "=" in posixpath.basename(places[-1]):
            places.append(posixpath.dirname(places[-1]))
        with files.explained(f"read {folder}", InputError):
            if not any(files.exists(f"{place}/{marker}") for place in places[1:]):
                check_marker(marker, folder)
