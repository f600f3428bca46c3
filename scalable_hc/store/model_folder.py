"""A run's `model/` folder: a JSON manifest, Parquet tables and their checksums. Never pickle.

- `model.json` is the `Manifest`: settings, scales, names and all else that is not an array.
- `centres` and `cells` are the points that rows are assigned to. Only a settled model has cells.
- `leaves` has each leaf's centroid, weight and column sums, and its segment in each level.
- `tree` has the merges, as in SciPy's linkage matrix. Every level is a cut of it.
- `sample`, `sample_rows` and `sample_texts` are the kept sample, its weights and leaves, and its
  free text.
- `panel` has the hashes of some ids with their leaves, to measure moves.
- `checksums.json` has a CRC-32 of each file.
"""

import json
import zlib
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from scalable_hc import __version__, files
from scalable_hc.arrays import to_arrow, to_numpy, whole
from scalable_hc.checks.panel import Panel
from scalable_hc.cluster.leaves import Leaves
from scalable_hc.cluster.micro.centres import Cells, Centres
from scalable_hc.cluster.oddness import Oddness
from scalable_hc.cluster.recipe import Recipe
from scalable_hc.cluster.segmentation import Segmentation
from scalable_hc.cluster.tree.build import Tree
from scalable_hc.describe.kept_sample import RowStats
from scalable_hc.errors import StoreError
from scalable_hc.model import Model
from scalable_hc.store import old_formats
from scalable_hc.store.old_formats import Arrays
from scalable_hc.store.saved import FORMAT_VERSION, Manifest, Saved, as_json

_MANIFEST, _CHECKSUMS = "model.json", "checksums.json"
# These hold the user's own columns. Each is named like the field of `RowStats` that it fills.
_SAMPLES = ("sample", "sample_texts")
# This lies beside the folder, so that a model can be passed on without any id.
_SAMPLE_IDS = "sample_ids.parquet"
_TREE_COLUMNS = ("left", "right", "height", "leaves")
# In the order of `features.column_sums`.
_SUM_COLUMNS = ("totals", "squares", "missing_weights", "missing_rows")
# Arrow holds several copies of a row group while it writes or reads it.
_VALUES_PER_GROUP = 1 << 22


def save_model(run_folder: str, saved: Saved) -> None:
    contents = {f"{name}.parquet": _bytes_of(arrays) for name, arrays in _tables(saved).items()}
    for name in _SAMPLES:
        rows = getattr(saved.row_stats, name)
        if rows is not None:
            contents[f"{name}.parquet"] = parquet_bytes(rows)
    contents[_MANIFEST] = json.dumps(as_json(_manifest(saved))).encode()
    checksums = {name: zlib.crc32(content) for name, content in contents.items()}
    for name, content in (contents | {_CHECKSUMS: json.dumps(checksums)}).items():
        files.write(f"{run_folder}/model/{name}", content)
    if saved.row_stats.sample_ids is not None:
        files.write(f"{run_folder}/{_SAMPLE_IDS}", parquet_bytes(saved.row_stats.sample_ids))


def load_model(run_folder: str) -> Saved:
    folder = f"{run_folder}/model"
    try:
        with files.explained(f"read the model in {folder}"):
            described, contents = _verified(folder)
            read = {name.removesuffix(".parquet"): content for name, content in contents.items()}
            samples = {name: parquet_table(read[name]) for name in read if name in _SAMPLES}
            tables = {name: _arrays_in(read[name]) for name in read if name not in _SAMPLES}
            if files.exists(f"{run_folder}/{_SAMPLE_IDS}"):
                samples["sample_ids"] = parquet_table(files.read(f"{run_folder}/{_SAMPLE_IDS}"))
            if described["format_version"] == 1:
                summary = json.loads(files.read(f"{run_folder}/summary.json"))
                tables = old_formats.upgraded_tables(described, tables)
                described = old_formats.upgraded_manifest(described, summary)
        return _assembled(TypeAdapter(Manifest).validate_python(described), tables, samples)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise StoreError(
            f"The model in {folder} is damaged: {error}. Go back to an earlier run "
            "with `scalable-hc publish`, or start a new store."
        ) from None


def _verified(folder: str) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Return the manifest's JSON and the bytes of each table, if all are as they were written."""
    manifest = files.read(f"{folder}/{_MANIFEST}")
    described = json.loads(manifest)
    if described["format_version"] > FORMAT_VERSION:
        raise StoreError(
            f"{folder} has format version {described['format_version']}, and this scalable_hc "
            f"({__version__}) reads up to {FORMAT_VERSION}. Upgrade scalable_hc."
        )
    checksums = json.loads(files.read(f"{folder}/{_CHECKSUMS}"))
    tables = {name: files.read(f"{folder}/{name}") for name in checksums if name != _MANIFEST}
    for name, content in (tables | {_MANIFEST: manifest}).items():
        if zlib.crc32(content) != checksums[name]:
            raise ValueError(f"the checksum of {name} differs")
    return described, tables


def _manifest(saved: Saved) -> Manifest:
    model, encoder = saved.model, saved.row_stats.encoder
    assert model.suggestion is not None
    return Manifest(
        format_version=FORMAT_VERSION,
        written_by=__version__,
        settings=saved.settings,
        table=saved.table,
        encoder=encoder,
        summed_columns=tuple(column.name for column in encoder.numbers),
        method=model.method,
        exact=model.leaves.centres.exact,
        graph_parts=model.tree.parts,
        recall=model.tree.recall,
        levels=tuple(level.k for level in model.levels),
        names={level.k: dict(level.names) for level in model.levels if level.names},
        descriptions=saved.descriptions,
        suggestion=model.suggestion,
        panel_threshold=str(saved.panel.threshold) if saved.panel else None,
        memory=saved.check_history,
        why_linkage=model.why_linkage,
        lineage=model.lineage,
        held_by=saved.held_by,
        candidates=saved.candidates,
        usual_oddness=model.oddness.usual,
        oddness_limit=model.oddness.limit,
    )


def _tables(saved: Saved) -> dict[str, Arrays]:
    model, stats, panel = saved.model, saved.row_stats, saved.panel
    leaves, centres = model.leaves, model.leaves.centres
    tables = {
        "centres": {"point": centres.points, "leaf": leaves.leaf_of_centre},
        "leaves": {
            "centroid": leaves.centroids,
            "weight": leaves.weights,
            "rows": leaves.rows,
            "sq_error": leaves.sq_errors,
            **{name: stats.column_sums[..., at] for at, name in enumerate(_SUM_COLUMNS)},
            **{f"segment_k{k}": segments for k, segments in model.segments.items()},
        },
        "anchors": {"point": model.oddness.points, "spread": model.oddness.spreads},
        "tree": dict(zip(_TREE_COLUMNS, model.tree.matrix.T, strict=True)),
        "sample_rows": {"weight": stats.sample_weights, "leaf": stats.sample_leaves},
    }
    if leaves.centroids is centres.points:
        del tables["leaves"]["centroid"]
    if centres.cells is not None:
        tables["cells"] = {"point": centres.cells.points}
        tables["centres"]["cell"] = centres.cells.of_centre
    if panel is not None:
        tables["panel"] = {"id_hash": panel.hashes, "leaf": panel.leaves, "rows": panel.rows}
    return tables


def _assembled(
    manifest: Manifest, tables: dict[str, Arrays], samples: dict[str, pa.Table]
) -> Saved:
    by_leaf, by_row = tables["leaves"], tables["sample_rows"]
    matrix = np.column_stack([tables["tree"][name] for name in _TREE_COLUMNS])
    levels = [
        Segmentation.of_ids(by_leaf[f"segment_k{k}"], manifest.names.get(k, {}))
        for k in manifest.levels
    ]
    place_of = {name: at for at, name in enumerate(manifest.summed_columns)}
    places = [place_of[column.name] for column in manifest.encoder.numbers]
    sums = np.stack([by_leaf[name][:, places] for name in _SUM_COLUMNS], axis=-1)
    stats = RowStats(
        manifest.encoder,
        sums,
        sample_weights=by_row["weight"],
        sample_leaves=by_row["leaf"],
        **samples,
    )
    model = Model(
        leaves=_leaves(manifest, tables),
        method=manifest.method,
        tree=Tree(matrix, manifest.graph_parts, manifest.recall),
        levels=tuple(levels),
        suggestion=manifest.suggestion,
        why_linkage=manifest.why_linkage,
        encoder=manifest.encoder,
        lineage=manifest.lineage,
        oddness=_oddness(manifest, tables, stats),
    )
    panel = None
    if manifest.panel_threshold is not None:
        by_id, threshold = tables["panel"], int(manifest.panel_threshold)
        panel = Panel(threshold, by_id["id_hash"], by_id["leaf"], by_id["rows"])
    return Saved(
        model=model,
        row_stats=stats,
        panel=panel,
        settings=manifest.settings,
        table=manifest.table,
        check_history=manifest.memory,
        descriptions=manifest.descriptions,
        held_by=manifest.held_by,
        candidates=manifest.candidates,
    )


def _oddness(manifest: Manifest, tables: dict[str, Arrays], stats: RowStats) -> Oddness:
    """A model from before format 3 gets one from its kept sample."""
    if manifest.usual_oddness is None:
        recipe = Recipe(manifest.method, clusters=None, height=manifest.settings.cut.height)
        return Oddness.without_limit(stats.scaled, recipe, max(manifest.levels))
    points, spreads = tables["anchors"]["point"], tables["anchors"]["spread"]
    return Oddness(points, spreads, manifest.usual_oddness, manifest.oddness_limit)


def _leaves(manifest: Manifest, tables: dict[str, Arrays]) -> Leaves:
    by_centre, by_leaf = tables["centres"], tables["leaves"]
    cells = Cells(tables["cells"]["point"], by_centre["cell"]) if "cell" in by_centre else None
    approximate = manifest.exact and manifest.recall is not None
    return Leaves(
        centres=Centres(by_centre["point"], cells, manifest.exact, approximate),
        leaf_of_centre=by_centre["leaf"],
        centroids=by_leaf.get("centroid", by_centre["point"]),
        weights=by_leaf["weight"],
        rows=by_leaf["rows"],
        sq_errors=by_leaf["sq_error"],
    )


def parquet_bytes(table: pa.Table, group_rows: int | None = None) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    text = [field.name for field in table.schema if pa.types.is_large_string(field.type)]
    pq.write_table(table, sink, group_rows, use_dictionary=text, write_page_checksum=True)
    return sink.getvalue()


def parquet_table(content: bytes) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)


def _bytes_of(arrays: Arrays) -> pa.Buffer:
    """Return arrays of equal length as a Parquet file; one with two dimensions becomes lists."""
    columns = []
    for array in arrays.values():
        column = to_arrow(array.ravel())
        if array.ndim == 2:
            offsets = to_arrow(np.arange(len(array) + 1) * array.shape[1])
            column = pa.LargeListArray.from_arrays(offsets, column)
        columns.append(column)
    table = pa.Table.from_arrays(columns, list(arrays))
    width = max(array[:1].size for array in arrays.values())
    return parquet_bytes(table, _VALUES_PER_GROUP // max(1, width))


def _arrays_in(content: bytes) -> Arrays:
    """Return the arrays of such a file, reading a row group at a time."""
    file = pq.ParquetFile(pa.BufferReader(content))
    arrays: Arrays = {}
    start = 0
    for group in range(file.num_row_groups):
        table = file.read_row_group(group, use_threads=False)
        for name in table.column_names:
            part = _as_array(whole(table[name]))
            if name not in arrays:
                arrays[name] = np.empty((file.metadata.num_rows, *part.shape[1:]), part.dtype)
            arrays[name][start : start + len(part)] = part
        start += table.num_rows
    return arrays


def _as_array(column: pa.Array) -> np.ndarray:
    if isinstance(column, pa.LargeListArray):
        values = _as_array(column.flatten())
        return values.reshape(len(column), len(values) // max(1, len(column)))
    return to_numpy(column, column.type.to_pandas_dtype())
