"""Chooses among key=value folders, before the files in them are opened."""

from scalable_hc.errors import InputError, listing
from scalable_hc.sources.filters import Condition
from scalable_hc.sources.parquet.discover import Found
from scalable_hc.sources.parquet.footers import read_footers


def skip_folders(found: list[Found], conditions: list[Condition]) -> list[Found]:
    """Drop the shards whose folder keys fail the filter, without opening them."""
    for condition in conditions:
        name = condition.column
        keyed = [file for file in found if name in file.keys]
        if not keyed:
            continue
        failing = {file.path for file in keyed if not condition.holds_for_key(file.keys[name])}
        witness = next((file for file in keyed if file.path not in failing), keyed[0])
        if not witness.is_csv and name not in read_footers([witness])[0].shard.keys:
            continue  # The column inside the files wins, so the folders prove nothing.
        condition.check_keys({file.keys[name] for file in keyed})
        if len(failing) == len(found):
            keys = listing(dict.fromkeys(str(file.keys[name]) for file in keyed))
            raise InputError(f"No folder passes input.filter {list(condition)}. They hold: {keys}.")
        found = [file for file in found if file.path not in failing]
    return found
