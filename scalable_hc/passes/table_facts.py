"""What a run records about the table that it labelled."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime

import pyarrow as pa

from scalable_hc.arrays import to_arrow
from scalable_hc.columns.roles import Role
from scalable_hc.config.settings import Config
from scalable_hc.describe.kept_sample import RowStats, rows_to_keep
from scalable_hc.model import Model
from scalable_hc.native.column_sums import MISSING_ROWS
from scalable_hc.passes.label import Labelled
from scalable_hc.store.labels import part_name
from scalable_hc.store.saved import ColumnFacts, InputFacts, Saved, TableFacts
from scalable_hc.tables.filters import day_of
from scalable_hc.tables.schema import Schema, nested_fields, plain
from scalable_hc.tables.table import Table

_MOST_PATHS = 20


def to_save(table: Table, labelled: Labelled, roles: Mapping[str, Role], config: Config) -> Saved:
    model, sample = labelled.model, labelled.sample
    rows = rows_to_keep(model.encoder, sample.rows.num_rows, config.seed)
    names = [column.name for column in model.encoder.columns]
    kept, tags = sample.rows.select(names).take(to_arrow(rows)), labelled.tags.take(to_arrow(rows))
    texts = tags.drop_columns(list(labelled.ids))
    stats = RowStats(
        encoder=model.encoder,
        column_sums=labelled.column_sums,
        sample=kept,
        sample_weights=sample.weights[rows],
        sample_leaves=model.leaves_of(model.encoder.unscaled(kept).features),
        sample_ids=tags.select(labelled.ids),
        sample_texts=texts if texts.num_columns else None,
    )
    facts = TableFacts(
        input=_input_facts(table, labelled, config),
        rows=int(table.rows.sum()),
        columns=_column_facts(table.schema, labelled, roles),
        label_files=tuple(part_name(piece.number) for piece in table.pieces),
        as_of=config.input.as_of or day_of(table.source.latest) or datetime.now(UTC).date(),
        text_formats={name: c.format for name, c in table.schema.items() if c.format},
        outlier_weight=labelled.outlier_weight,
    )
    return Saved(model, stats, labelled.panel, config, facts)


def todays_roles(
    before: Saved, table: Table, ids: tuple[str, ...], model: Model
) -> dict[str, Role]:
    """Return the published roles of today's columns, less the profiled ones that have left."""
    encoded = {column.name for column in model.encoder.columns}
    kept = [c for c in before.table.columns if c.role != "profile" or c.name in encoded]
    published = {c.name: Role(c.role, c.reason) for c in kept}  # type: ignore[arg-type]
    new = Role("left out", "not in the published model")
    roles = {name: published.get(name, new) for name in table.schema}
    for name, role in roles.items():
        if name in ids and role.use in ("left out", "weight", "text"):
            roles[name] = Role("id", "input.id")
        elif name not in ids and role.use == "id":
            roles[name] = new
    return roles | {name: role for name, role in published.items() if role.use == "profile"}


def _input_facts(table: Table, labelled: Labelled, config: Config) -> InputFacts:
    rows = int(table.rows.sum())
    return InputFacts(
        path=config.input.path,
        format=table.source.format,
        version=None if table.source.version is None else str(table.source.version),
        latest=table.source.latest,
        shards=len(table.source.shards),
        pieces=len(table.pieces),
        fingerprint=table.source.fingerprint,
        ignored_files=tuple(table.source.ignored[:_MOST_PATHS]),
        skipped_lines=tuple(table.source.skipped[:_MOST_PATHS]),
        id=labelled.ids,
        null_ids=labelled.panel.null_ids if labelled.panel else 0,
        rows_filtered_out=table.stored_rows - rows,
        rows_without_weight=rows - int(table.weighted_rows.sum()),
        rows_all_missing=labelled.tally.blank_rows,
        sample_rows=labelled.sample.rows.num_rows,
        centres_from="pilot" if labelled.from_pilot else "all shards",
    )


def _column_facts(
    schema: Schema, labelled: Labelled, roles: Mapping[str, Role]
) -> tuple[ColumnFacts, ...]:
    encoder = labelled.model.encoder
    facts = {name: ColumnFacts(name, role.use, role.reason) for name, role in roles.items()}
    missing_rows = labelled.column_sums[..., MISSING_ROWS].sum(axis=0)
    for column, rows in zip(encoder.numbers, missing_rows, strict=True):
        facts[column.name] = replace(facts[column.name], missing=int(rows))
    for column in encoder.features:
        counts = labelled.tally.counts[encoder.spans[column.name]]
        # But for a vector's, a column's features are all missing on the same rows.
        missing, wild, capped = (counts.sum(0) if column.kind == "vector" else counts[0]).tolist()
        facts[column.name] = replace(
            facts[column.name],
            transform=column.transform,
            importance=column.scalings[0].importance,
            missing=missing,
            wild=wild,
            capped=capped,
        )
    for column in encoder.columns:
        facts[column.name] = replace(facts[column.name], placeholders=column.placeholders or None)
    for name in (column.name for column in (*encoder.numbers, *encoder.features)):
        if name in schema and schema[name].absent_from:
            absent_from = tuple(schema[name].absent_from[:_MOST_PATHS])
            facts[name] = replace(facts[name], absent_from=absent_from)
    paths = _nested_paths(schema)
    for name, stored in schema.items():  # A query in a warehouse will need these.
        kind = stored.lossless_type or next(iter(stored.types))
        facts[name] = replace(facts[name], type=str(plain(kind)), path=paths.get(name))
    return tuple(facts.values())


def _nested_paths(schema: Schema) -> dict[str, tuple[str, ...]]:
    """Return the names that lead down to each field of a struct."""
    paths: dict[str, tuple[str, ...]] = {}
    for struct in (column for column in schema.values() if column.is_struct):
        for kind in struct.types:
            fields = nested_fields(pa.schema({struct.name: kind}))
            paths |= {name: nested.path for name, nested in fields.items() if len(nested.path) > 1}
    return paths
