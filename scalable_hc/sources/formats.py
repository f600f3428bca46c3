"""Picks the `Source` for an input. A format's library is imported only when it is needed."""

from scalable_hc.config.settings import InputConfig
from scalable_hc.engine import Engine
from scalable_hc.sources.filters import Condition
from scalable_hc.sources.parquet.discover import find_shards
from scalable_hc.sources.parquet.folder import ParquetFiles
from scalable_hc.sources.parquet.partitions import skip_folders
from scalable_hc.sources.scratch import Scratch
from scalable_hc.sources.source import Source


def open_source(
    settings: InputConfig, conditions: list[Condition], scratch: Scratch, engine: Engine
) -> Source:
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
