"""Picks the `Source` for an input. A format's library is imported only when it is needed."""

from typing import Any

from scalable_hc.config.settings import InputConfig
from scalable_hc.config.values import FRAME
from scalable_hc.engine import Engine
from scalable_hc.errors import ConfigError
from scalable_hc.sources.filters import Condition
from scalable_hc.sources.frames import open_frame
from scalable_hc.sources.parquet.discover import find_shards
from scalable_hc.sources.parquet.folder import ParquetFiles
from scalable_hc.sources.parquet.partitions import skip_folders
from scalable_hc.sources.scratch import Scratch
from scalable_hc.sources.source import Source


def open_source(
    settings: InputConfig, data: Any, conditions: list[Condition], scratch: Scratch, engine: Engine
) -> Source:
    if data is not None:
        return open_frame(data, scratch, engine)
    if FRAME in settings.path:
        raise ConfigError(f"input.path: {FRAME} stands for a frame. Pass it again, as data=.")
    found, ignored = find_shards(settings.path, settings.require)
    found = skip_folders(found, conditions)
    source: Source
    if any(file.is_csv for file in found):
        from scalable_hc.sources.csv.source import CsvFiles

        compared = {condition.column for condition in conditions}
        source = CsvFiles(found, settings.csv, compared, scratch, engine)
    else:
        source = ParquetFiles(found, engine)
    source.ignored = ignored
    return source
