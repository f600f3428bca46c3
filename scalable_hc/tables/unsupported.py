"""Files that cannot be read as they lie, and what to do instead."""

import shlex

from scalable_hc import files
from scalable_hc.errors import InputError
from scalable_hc.tables import lake

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")


def refuse_table_formats(root: str, folders: set[str]) -> None:
    """Refuse shards in or below the folder of a Delta, Iceberg or Hudi table."""
    seen: set[str] = set()
    for start in sorted(folders):
        folder: str | None = start
        while folder is not None and folder not in seen:
            seen.add(folder)
            # A table's own folder is not a partition, and a cloud charges for each look.
            is_partition = len(folder) > len(root) and "=" in folder.rpartition("/")[2]
            name = None if is_partition else _table_format(folder, start)
            if name:
                raise InputError(
                    f"{folder} is a table in {name} format. Its Parquet files include rows that "
                    "were deleted or replaced, so they cannot be read as they lie. "
                    f"{_way_out(name, folder)}"
                )
            folder = files.parent(folder)


def _way_out(table_format: str, folder: str) -> str:
    if table_format == "Hudi":
        export = f"spark.read.format('hudi').load('{folder}').write.parquet('table')"
        return f"Export the current rows first, for example with Spark: {export}"
    return "Name that folder alone as the input. input.filter can choose among its partitions."


def _table_format(folder: str, shards_folder: str) -> str | None:
    name = lake.format_at(folder)
    if name == "Iceberg":  # Other data may lie beside its folders.
        in_data = f"{shards_folder}/".startswith(f"{folder}/data/") or folder == shards_folder
        return name if in_data else None
    return name


def conversion_advice(paths: list[str]) -> str:
    """Return how to convert any JSON among these files, after a space; or else nothing."""
    for path in paths:
        if path.lower().removesuffix(".gz").endswith(_JSON_SUFFIXES):
            source = path
            if len(paths) > 1:
                folder, _, name = path.rpartition("/")
                source = f"{folder}/*.{name.partition('.')[2]}"
            query = "COPY (FROM '{}') TO 'table.parquet'".format(source.replace("'", "''"))
            quoted = shlex.quote(query) if set(query) & set('"$`\\!') else f'"{query}"'
            return f" Convert JSON to Parquet first:\n  duckdb -c {quoted}"
    return ""
