"""A run's `model/` folder: JSON and Parquet with a format version, never pickle."""

import copy
import json
import zlib
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from scalable_hc import __version__
from scalable_hc.arrays import to_arrow, to_numpy, whole
from scalable_hc.core.micro.centres import Centres
from scalable_hc.core.model import Leaves, Level, Model
from scalable_hc.core.tree.build import Method, Tree
from scalable_hc.core.tree.choose_k import Suggestion
from scalable_hc.errors import StoreError
from scalable_hc.features.encoder import Encoder
from scalable_hc.segments.panel import Panel
from scalable_hc.segments.row_stats import RowStats
from scalable_hc.sources import files

FORMAT_VERSION = 1
_MODEL, _CHECKSUMS = "model.json", "checksums.json"
_TABLES = ("centres", "leaves", "tree", "sample", "sample_rows", "panel")


@dataclass(frozen=True, eq=False)
class Saved:
    """A model with all that `update`, `predict` and `cut` need beside it."""

    model: Model
    row_stats: RowStats
    suggestion: Suggestion
    ids: tuple[str, ...]
    panel: Panel | None  # none where rows have no id of their own
    settings: dict[str, Any]  # the config as given, with `auto` unresolved

    def resolved_settings(self) -> dict[str, Any]:
        """Return the settings with what `auto` chose, as a config that repeats the run."""
        settings, columns = copy.deepcopy(self.settings), self.row_stats.encoder.columns
        settings["input"]["id"] = list(self.ids)
        settings["features"]["columns"] = [column.name for column in columns if column.scalings]
        settings["features"]["describe"] = [
            column.name for column in columns if not column.scalings
        ]
        if settings["cut"]["height"] is None:
            ks = [level.k for level in self.model.levels]
            settings["cut"]["k"] = ks if len(ks) > 1 else ks[0]
        return settings


def save_model(folder: str, saved: Saved) -> None:
    model, row_stats = saved.model, saved.row_stats
    leaves, centres = model.leaves, model.leaves.centres
    panel = saved.panel or Panel(0, np.empty(0, np.uint64), *np.empty((2, 0), np.int64))
    tables = {
        "centres": _table(point=centres.points, leaf=leaves.leaf_of_centre),
        "leaves": _table(
            centroid=leaves.centroids,
            weight=leaves.weights,
            rows=leaves.rows,
            sq_error=leaves.sq_errors,
            column_sums=row_stats.column_sums.reshape(len(leaves), -1),
        ),
        "tree": _table(
            **dict(zip(("left", "right", "height", "leaves"), model.tree.matrix.T, strict=True))
        ),
        "sample": row_stats.sample,
        "sample_rows": _table(weight=row_stats.sample_weights, leaf=row_stats.sample_leaves),
        "panel": _table(id_hash=panel.hashes, leaf=panel.leaves, rows=panel.rows),
    }
    description = {
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "method": asdict(model.method),
        "graph_parts": model.tree.parts,
        "levels": [level.ids.tolist() for level in model.levels],
        "suggestion": saved.suggestion._asdict(),
        "exact": centres.exact,
        "pivots": None if centres.pivots is None else centres.pivots.tolist(),
        "encoder": row_stats.encoder.to_json(),
        "ids": saved.ids,
        "panel": saved.panel and {"threshold": str(panel.threshold), "null_ids": panel.null_ids},
        "settings": saved.settings,
    }
    contents = {f"{name}.parquet": parquet_bytes(table) for name, table in tables.items()}
    contents[_MODEL] = json.dumps(description).encode()
    checksums = {name: zlib.crc32(content) for name, content in contents.items()}
    for name, content in (contents | {_CHECKSUMS: json.dumps(checksums)}).items():
        files.write(f"{folder}/{name}", content)


def load_model(folder: str) -> Saved:
    name = _MODEL
    try:
        with files.explained(f"read the model in {folder}"):
            contents = {_MODEL: files.read(f"{folder}/{_MODEL}")}
            description = json.loads(contents[_MODEL])
            if (version := description["format_version"]) > FORMAT_VERSION:
                raise StoreError(
                    f"{folder} has format version {version}, and this scalable_hc "
                    f"({__version__}) reads up to {FORMAT_VERSION}. Upgrade scalable_hc."
                )
            name = _CHECKSUMS
            checksums = json.loads(files.read(f"{folder}/{_CHECKSUMS}"))
            for name in (_MODEL, *(f"{table}.parquet" for table in _TABLES)):
                contents[name] = contents.get(name) or files.read(f"{folder}/{name}")
                if zlib.crc32(contents[name]) != checksums[name]:
                    raise ValueError("its checksum differs")
    except (ValueError, KeyError, TypeError) as error:
        raise StoreError(
            f"The model in {folder} is damaged: {name}: {error}. Go back to an earlier run "
            "with `scalable-hc publish`, or start a new store."
        ) from None
    return _assemble(description, {name: contents[f"{name}.parquet"] for name in _TABLES})


def _assemble(description: dict[str, Any], contents: dict[str, bytes]) -> Saved:
    tables = {
        name: pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
        for name, content in contents.items()
    }
    points, leaf_of_centre = _arrays(tables["centres"])
    centroids, weights, rows, sq_errors, column_sums = _arrays(tables["leaves"])
    pivots = description["pivots"] and np.array(description["pivots"])
    centres = Centres(points, description["exact"], pivots)
    encoder = Encoder.from_json(description["encoder"])
    model = Model(
        Leaves(centres, leaf_of_centre, centroids, weights, rows, sq_errors),
        Method(**description["method"]),
        Tree(np.column_stack(_arrays(tables["tree"])), description["graph_parts"]),
        tuple(Level(np.array(ids, np.int32)) for ids in description["levels"]),
        encoder,
    )
    column_sums = column_sums.reshape(len(weights), len(encoder.numbers), 4)
    row_stats = RowStats(encoder, column_sums, tables["sample"], *_arrays(tables["sample_rows"]))
    panel = None
    if about := description["panel"]:
        hashes, leaves, counts = _arrays(tables["panel"])
        panel = Panel(int(about["threshold"]), hashes, leaves, counts, about["null_ids"])
    suggestion = Suggestion(**description["suggestion"])
    ids = tuple(description["ids"])
    return Saved(model, row_stats, suggestion, ids, panel, description["settings"])


def parquet_bytes(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    text = [field.name for field in table.schema if pa.types.is_large_string(field.type)]
    pq.write_table(
        table, sink, use_dictionary=text, write_statistics=False, write_page_checksum=True
    )
    return sink.getvalue()


def _table(**arrays: np.ndarray) -> pa.Table:
    """Return arrays as columns; one with two dimensions becomes a column of lists."""
    columns = []
    for array in arrays.values():
        column = to_arrow(array.ravel())
        if array.ndim == 2:
            offsets = to_arrow(np.arange(len(array) + 1) * array.shape[1])
            column = pa.LargeListArray.from_arrays(offsets, column)
        columns.append(column)
    return pa.Table.from_arrays(columns, list(arrays))


def _arrays(table: pa.Table) -> list[np.ndarray]:
    arrays = []
    for column in map(whole, table.columns):
        if isinstance(column, pa.LargeListArray):
            arrays.append(to_numpy(column.flatten(), np.float64).reshape(len(column), -1).copy())
        else:
            arrays.append(to_numpy(column, np.dtype(str(column.type)).type).copy())
    return arrays
