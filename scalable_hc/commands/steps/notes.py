"""What a reader of the segments should know, in sentences."""

from typing import Any

from scalable_hc.core.min_share import small_segments
from scalable_hc.core.model import Model
from scalable_hc.errors import counted, listing, shell_command
from scalable_hc.segments.stability import STALE_RATIO

Record = dict[str, Any]

_LOW_RECALL = 0.9
_MOST_LISTED = 30


def notes(summary: Record) -> list[str]:
    return [*_about_model(summary), *_about_columns(summary["columns"]), *_about_rows(summary)]


def segments_under_min_share(model: Model, share: float, store: str) -> list[str]:
    """Rows move over time, and only a person should decide that segments change for that."""
    small = small_segments(model.finest, model.leaves.weights, share)
    if not small:
        return []
    found = listing((f"segment {id_} ({own:.2%})" for id_, own in small.items()), _MOST_LISTED)
    ks = ",".join(str(level.k) for level in model.levels)
    command = shell_command("cut", store, "-k", ks, "--set", f"cut.min_share={share:g}")
    if model.finest.k != model.levels[0].k:  # `edit` would take these ids for the first level's.
        return [f"Under cut.min_share in segment_k{model.finest.k}: {found}. To mend it: {command}"]
    return [f"Under cut.min_share: {found}. `edit --merge` can mend that, or `{command}`."]


def _about_model(summary: Record) -> list[str]:
    tree, quality, found = summary["tree"], summary["quality"], []
    # A faulty table makes the model look stale, and `run` would publish it past the checks.
    if quality["stale"] and summary["status"] != "held":
        cause = f"it was built on only {counted(tree['leaves'], 'distinct row')}"
        if (quality["staleness"] or 0) > STALE_RATIO:
            cause = f"its squared error is {quality['staleness']:.2f} times that of one built today"
        found.append(f"The model has gone stale: {cause}. `scalable-hc run` builds a fresh one.")
    parts = tree["graph_parts"] or 1
    if parts > 1:
        note = f"The graph has {parts:,} parts, which were joined last."
        if parts > summary["k"]:
            note += " That is more than k, so a segment spans several; raise tree.neighbors or k."
        found.append(note)
    if tree["recall"] is not None and tree["recall"] < _LOW_RECALL:
        found.append(
            f"The approximate search found {tree['recall']:.0%} of the nearest neighbours, since "
            "these rows have little structure. Very close pairs are still found. tree.search: "
            "exact finds all, in time that grows with the square of the rows."
        )
    if tree["cut_on_tie"]:
        found.append("The cut falls on a tie between merges, so another cut is just as good.")
    if tree["inversions"]:
        found.append(
            f"The tree has {counted(tree['inversions'], 'inversion')}, where a merge lies below "
            "one inside it. Cuts follow the order of merges."
        )
    return found


def _about_columns(columns: list[Record]) -> list[str]:
    found = []
    wild = [f"{column['name']} ({column['wild']:,})" for column in columns if column.get("wild")]
    if wild:
        found.append(f"Wild values, far outside the rest, count as missing in: {listing(wild)}.")
    for column in columns:
        if "placeholders" in column:
            values = listing(
                f"{v:.15g}" if isinstance(v, float) else repr(v) for v in column["placeholders"]
            )
            found.append(
                f"In {column['name']!r}, {values} is taken to mean missing; "
                "features.missing_values decides that."
            )
        if "absent_from" in column:
            shards = listing(column["absent_from"], 3)
            found.append(f"{column['name']!r} counts as missing in {shards}.")
    return found


def _about_rows(summary: Record) -> list[str]:
    table, found = summary["input"], []
    if table["rows_all_missing"]:
        rows = counted(table["rows_all_missing"], "row")
        found.append(f"Labelled at the medians: {rows} with every feature missing.")
    if table["null_ids"]:
        found.append(f"Labelled with a null id: {counted(table['null_ids'], 'row')}.")
    if table["ignored_files"]:
        found.append(f"No part of the table, so not read: {listing(table['ignored_files'], 3)}.")
    return found
