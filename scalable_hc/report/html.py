"""Renders report.html: one file that asks for nothing else."""

import glob
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from scalable_hc.config import yaml_text
from scalable_hc.errors import counted, listing, shell_command
from scalable_hc.features.encoder import Encoder
from scalable_hc.report import page_changes, page_columns
from scalable_hc.report.colours import colours_of
from scalable_hc.report.page_data import page_data
from scalable_hc.segments.checks import Check
from scalable_hc.segments.largest import Sizes
from scalable_hc.segments.overview import Overview
from scalable_hc.segments.wording import percent, shortened

_PAGE = Path(__file__).parent / "page"
_SCRIPTS = ("base.js", "cards.js", "tree.js", "charts.js", "profiles.js", "main.js")
_MOST_CONFIG_CHARACTERS = 50_000
_MOST_IN_CONFIG_LIST = 100
_TABLE_SUFFIXES = (".parquet", ".gz", ".csv")


def render_report(overview: Overview, summary: dict[str, Any], settings: dict[str, Any]) -> str:
    command = shell_command("cut", settings["output"]["path"], "--run", summary["run_id"], "-k")
    template = _environment().get_template("report.html")
    return template.render(
        _frame(overview, summary, settings),
        data=page_data(overview, settings) | {"command": command},
        n_numbers=len(page_columns.shown_numbers(overview)),
        colours=colours_of(overview.model.levels[0].ids),
        moves=page_changes.moves(summary),
        script="\n".join((_PAGE / name).read_text("utf-8") for name in _SCRIPTS),
    )


def render_largest(
    overview: Overview,
    sizes: Sizes,
    texts: dict[int, list[str]],
    summary: dict[str, Any],
    settings: dict[str, Any],
) -> str:
    """Return the page of a run with too many segments to draw. `texts` are by segment."""
    shared = sizes.rows[sizes.rows > 1]
    template = _environment().get_template("largest.html")
    return template.render(
        _frame(overview, summary, settings),
        bands=_size_bands(sizes.rows),
        n_shared=len(shared),
        rows_shared=int(shared.sum()),
        texts=texts,
        colours={},
        moves=page_changes.moves(summary),
    )


def _frame(overview: Overview, summary: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """Return what the top and the bottom of every page show."""
    checks = [Check(**check) for check in summary["checks"]]
    config = yaml_text.dump(_abridged(_without_filter_values(settings)))
    return {
        "summary": summary,
        "settings": settings,
        "table_name": _table_name(summary["input"]["path"]),
        "features": _features_in_words(overview.row_stats.encoder),
        "names": overview.model.levels[0].names,
        "holding": [str(check) for check in checks if check.holds and not check.passed],
        "publish_command": shell_command("publish", settings["output"]["path"], summary["run_id"]),
        "config": shortened(config, _MOST_CONFIG_CHARACTERS),
        "style": (_PAGE / "style.css").read_text("utf-8"),
    }


def _size_bands(rows: np.ndarray) -> list[dict[str, int]]:
    """Count the segments of 1 row, of 2, of 3 to 4, of 5 to 8, and so on."""
    rows = rows[rows > 0]
    band_of_segment = np.ceil(np.log2(rows)).astype(int)
    n_segments, n_rows = np.bincount(band_of_segment), np.bincount(band_of_segment, rows)
    return [
        {
            "low": 2**band // 2 + 1,
            "high": 2**band,
            "segments": int(n_segments[band]),
            "rows": int(n_rows[band]),
        }
        for band in np.flatnonzero(n_segments).tolist()
    ]


@cache  # so that a process compiles the templates only once
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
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
        "counted": counted,
        "listing": listing,
        "percent": _or_blank(lambda share: percent(share, 1)),
        "figure": _or_blank("{:.3g}".format),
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
