"""Renders report.html: one file that asks for nothing else."""

import glob
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from scalable_hc.checks import Check
from scalable_hc.cluster.oddness import OUTLIER
from scalable_hc.columns.encoder import Encoder
from scalable_hc.config import yaml_text
from scalable_hc.describe.overview import Overview
from scalable_hc.describe.tree_top import SegmentSizes
from scalable_hc.errors import command_to_add, counted, listing, shell_command
from scalable_hc.report.page_data import page_data, shown_numbers
from scalable_hc.report.plots import DARK_PALETTE, PALETTE, colours_of
from scalable_hc.store.run_labels import has_own_id
from scalable_hc.wording import outcome_in_words, percent, shortened

_PAGE = Path(__file__).parent / "page"
_MOST_CONFIG_CHARACTERS = 50_000
_MOST_IN_CONFIG_LIST = 100
_TABLE_SUFFIXES = (".parquet", ".gz", ".csv")
_MOST_MOVES, _MOST_DRIFTED = 10, 12
_MOST_SEGMENTS_IN_GRID = 12


def render_report(overview: Overview, summary: dict[str, Any], settings: dict[str, Any]) -> str:
    store, model, level = settings["output"]["path"], overview.model, overview.model.levels[0]
    checks = [Check(**check) for check in summary["checks"]]
    config = yaml_text.dump(_abridged(_without_filter_values(settings)))
    frame = {
        "summary": summary,
        "settings": settings,
        "table_name": _table_name(summary["input"]["path"]),
        "features": _features_in_words(overview.row_stats.encoder),
        "names": {**level.names, OUTLIER: "outliers"},
        "holding": [str(check) for check in checks if check.holds and not check.passed],
        "publish_command": shell_command("publish", store, summary["run_id"]),
        "command_to_add": partial(command_to_add, store, summary),
        "has_id": has_own_id(summary),
        "moves": _moves(summary),
        "drifted": _most_drifted(summary),
        "config": shortened(config, _MOST_CONFIG_CHARACTERS),
        "palette": list(zip(PALETTE, DARK_PALETTE, strict=True)),
    }
    template = _environment().get_template
    if overview.tree_top.largest is not None:  # There is no other cut, so no tree and no slider.
        bands = _size_bands(SegmentSizes.of(overview.model).rows)
        return template("largest.html").render(
            frame, bands=bands, texts=overview.first_texts, colours={}
        )
    is_reshaped = model.n_cells or model.lineage.natural_k
    command = shell_command("cut", store, "--run", summary["run_id"], "-k")
    return template("report.html").render(
        frame,
        data=page_data(overview, settings, summary["suggestion"]) | {"command": command},
        heights_are_lifted=is_reshaped and not model.method.traits.measures_error,
        n_numbers=len(shown_numbers(overview)),
        colours=colours_of(level.ids),
    )


def _moves(summary: dict[str, Any]) -> dict[str, Any] | None:
    """Return how many ids moved, the largest moves and, for few segments, a grid of them all."""
    changes = summary["changes"]
    if not changes or changes["kept"] is None:
        return None
    ids = {(move["from"], move["to"]): move["ids"] for move in changes["moves"]}
    totals, targets = Counter[int](), sorted({target for _, target in ids})
    for (source, _), count in ids.items():
        totals[source] += count
    moved = [move for move in changes["moves"] if move["from"] != move["to"]]
    return {
        "moved": round(changes["ids_compared"] * (1 - changes["kept"])),
        "largest": sorted(moved, key=lambda move: -move["ids"])[:_MOST_MOVES],
        "totals": totals,
        "targets": targets,
        "grid": ids if max(len(totals), len(targets)) <= _MOST_SEGMENTS_IN_GRID else None,
    }


def _most_drifted(summary: dict[str, Any]) -> list[str]:
    """Return the features that drifted most, and any others that a check names."""
    changes = summary["changes"] or {}
    drift, since_baseline = changes.get("drift", {}), changes.get("baseline_drift") or {}
    ranked = sorted(drift, key=lambda name: -max(drift[name], since_baseline.get(name, 0)))
    named = " ".join(str(Check(**check)) for check in summary["checks"])
    return [name for at, name in enumerate(ranked) if at < _MOST_DRIFTED or repr(name) in named]


def _size_bands(rows: np.ndarray) -> list[dict[str, int]]:
    """Count the segments of 1 row, of 2, of 3 to 4, of 5 to 8, and so on."""
    rows = rows[rows > 0]
    highs, bands = 2 ** np.ceil(np.log2(rows)).astype(int), []
    for high in np.unique(highs).tolist():
        own = rows[highs == high].tolist()
        bands.append({"low": high // 2 + 1, "high": high, "segments": len(own), "rows": sum(own)})
    return bands


class _CompiledTemplates(jinja2.FileSystemBytecodeCache):
    """Compiling the templates takes longer than filling them. A read-only install does it anew."""

    def dump_bytecode(self, bucket: Any) -> None:
        with suppress(OSError):
            super().dump_bytecode(bucket)


@cache
def _environment() -> jinja2.Environment:
    # Jinja notices a change in a template, but not one in the options below or in itself.
    stamp = f"{Path(__file__).stat().st_mtime_ns}.{jinja2.__version__}"
    environment = jinja2.Environment(
        bytecode_cache=_CompiledTemplates(str(_PAGE.parent / "__pycache__"), f"%s.{stamp}.jinja"),
        loader=jinja2.FileSystemLoader(_PAGE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    compact = {"separators": (",", ":"), "allow_nan": False, "ensure_ascii": False}
    environment.policies["json.dumps_kwargs"] = compact
    environment.filters |= {
        "count": _or_blank("{:,}".format),
        "estimate": lambda count: f"≈{float(f'{count:.3g}'):,.0f}",
        "counted": counted,
        "listing": listing,
        "outcome_in_words": outcome_in_words,
        "percent": _or_blank(lambda share: percent(share, 1)),
        "figure": _or_blank("{:.4g}".format),
        "short": lambda text: shortened(text, 200),
    }
    return environment


def _or_blank(show: Callable[[Any], str]) -> Callable[[Any], str]:
    return lambda value: "" if value is None else show(value)


def _table_name(paths: list[str]) -> str:
    """Return the last part of the first path that has no wildcard before it."""
    name = "a table"
    for part in paths[0].split("/") if paths else ():
        if glob.has_magic(part):
            break
        name = part or name
    for suffix in _TABLE_SUFFIXES:
        name = name.removesuffix(suffix)
    return name


def _features_in_words(encoder: Encoder) -> str:
    vectors = [column for column in encoder.features if column.kind == "vector"]
    parts = [
        f"{shortened(v.name)}, a vector of {counted(len(v.scalings), 'number')}" for v in vectors
    ]
    n_others = len(encoder.features) - len(vectors)
    if n_others:
        parts.insert(0, counted(n_others, "column"))
    return " and ".join(parts)


def _without_filter_values(settings: dict[str, Any]) -> dict[str, Any]:
    """A filter can list people by any column, and the page is made to be passed around."""
    table = settings["input"]
    conditions = [[column, operator, "(hidden)"] for column, operator, _ in table["filter"]]
    return settings | {"input": table | {"filter": conditions}}


def _abridged(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _abridged(item) for key, item in list(value.items())[:_MOST_IN_CONFIG_LIST]}
    if isinstance(value, list) and len(value) > _MOST_IN_CONFIG_LIST:
        n_more = len(value) - _MOST_IN_CONFIG_LIST
        return [*value[:_MOST_IN_CONFIG_LIST], f"and {n_more:,} more, in config.yaml"]
    return value
