"""Picks the `Source` for an input. A format's library is imported only when it is needed."""

from typing import Any

from scalable_hc import files
from scalable_hc.config.settings import InputConfig
from scalable_hc.config.values import CATALOG, FRAME
from scalable_hc.engine import Engine
from scalable_hc.errors import ConfigError, InputError
from scalable_hc.files.scratch import Scratch
from scalable_hc.tables import lake
from scalable_hc.tables.discover import check_marker, find_shards
from scalable_hc.tables.frames import open_frame
from scalable_hc.tables.lake.snapshot import Snapshot
from scalable_hc.tables.parquet.folder import ParquetFiles
from scalable_hc.tables.partitions import check_marker_above, newest_folders, skip_folders
from scalable_hc.tables.selection import Selection
from scalable_hc.tables.source import Source
from scalable_hc.tables.text_rules import Hints


def open_source(
    settings: InputConfig,
    data: Any,
    selection: Selection,
    hints: Hints,
    scratch: Scratch,
    engine: Engine,
) -> Source:
    if data is None and FRAME in settings.path:
        raise ConfigError(f"input.path: {FRAME} stands for a frame. Pass it again, as data=.")
    table_format = lake.format_at(settings.path[0]) if data is None else None
    if table_format in ("Delta", "Iceberg"):
        return _open_lake(table_format, settings, selection, engine)
    if settings.version is not None:
        raise ConfigError("input.version is for a Delta or Iceberg table, and the input is none.")
    if data is not None:
        return open_frame(data, scratch, engine)
    return _open_files(settings, selection, hints, scratch, engine)


def _open_lake(
    table_format: str, settings: InputConfig, selection: Selection, engine: Engine
) -> Source:
    path, *others = settings.path
    if others:
        raise ConfigError(
            f"{path} is a table in {table_format} format, so it must be the only path."
        )
    if settings.require is not None:
        if path.startswith(CATALOG):
            raise ConfigError("input.require names a file, and a catalog's table has no folder.")
        with files.explained(f"read {path}", InputError):
            check_marker(settings.require, path)
    if table_format == "Delta":
        with lake.needing("deltalake", extra="delta"):
            from scalable_hc.tables.lake.delta import plan_delta
        return Snapshot(plan_delta(path, settings.version), selection, engine)
    with lake.needing("pyiceberg", extra="iceberg"):
        from scalable_hc.tables.lake.iceberg import plan_iceberg
    return Snapshot(plan_iceberg(path, settings.version), selection, engine)


def _open_files(
    settings: InputConfig, selection: Selection, hints: Hints, scratch: Scratch, engine: Engine
) -> Source:
    # With input.latest, the marker to wait for is that of the newest folder.
    found, ignored = find_shards(settings.path, None if selection.latest else settings.require)
    found, latest = newest_folders(found, selection)
    if selection.latest and settings.require:
        check_marker_above(settings.require, found)
    if latest is not None or selection.latest is None:
        found = skip_folders(found, selection.conditions)
    source: Source
    if any(file.is_csv for file in found):
        from scalable_hc.tables.csv.source import CsvFiles

        source = CsvFiles(found, settings.csv, hints, scratch, engine)
    else:
        source = ParquetFiles(found, engine)
    source.ignored, source.latest = ignored, latest
    return source
