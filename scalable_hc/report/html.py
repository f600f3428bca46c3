"""Renders report.html: one file that asks for nothing else."""

from pathlib import Path
from typing import Any

import jinja2

from scalable_hc.config import yaml_text
from scalable_hc.errors import shell_command
from scalable_hc.features import names
from scalable_hc.report.colours import colours_of
from scalable_hc.report.page_data import page_data
from scalable_hc.segments.overview import Overview
from scalable_hc.segments.wording import shortened

_PAGE = Path(__file__).parent / "page"
_SCRIPTS = ("base.js", "tree.js", "charts.js", "profiles.js", "main.js")
_MOST_CONFIG_CHARACTERS = 50_000
_MOST_IN_CONFIG_LIST = 100
_MOST_IN_MOVES_TABLE = 40


def render_report(overview: Overview, summary: dict[str, Any], settings: dict[str, Any]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_PAGE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters |= {
        "count": lambda value: "" if value is None else f"{value:,}",
        "percent": lambda value: "" if value is None else f"{value:.1%}",
        "figure": lambda value: "" if value is None else f"{value:.3g}",
        "short": lambda text: shortened(text, 200),
    }
    store = settings["output"]["path"]
    data = page_data(overview, summary) | {"command": shell_command("cut", store, "-k")}
    return environment.get_template("report.html").render(
        summary=summary,
        data=data,
        table_name=summary["input"]["path"][0].rpartition("/")[2].removesuffix(".parquet"),
        n_numbers=len(overview.row_stats.encoder.numbers),
        colours=colours_of(overview.model.levels[0].ids),
        moves=_moves_table(summary["changes"]),
        publish_command=shell_command("publish", store, summary["run_id"]),
        config=shortened(
            yaml_text.dump(_abridged(_without_ids(settings))), _MOST_CONFIG_CHARACTERS
        ),
        style=(_PAGE / "style.css").read_text("utf-8"),
        script="\n".join((_PAGE / name).read_text("utf-8") for name in _SCRIPTS),
    )


def _without_ids(settings: dict[str, Any]) -> dict[str, Any]:
    """A filter can list ids, and the page is made to be passed around."""
    table = settings["input"]
    conditions = [
        [column, operator, "(hidden)" if column in table["id"] or names.is_id(column) else operand]
        for column, operator, operand in table["filter"]
    ]
    return settings | {"input": table | {"filter": conditions}}


def _abridged(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _abridged(item) for key, item in list(value.items())[:_MOST_IN_CONFIG_LIST]}
    if isinstance(value, list) and (rest := len(value) - _MOST_IN_CONFIG_LIST) > 0:
        return [*value[:_MOST_IN_CONFIG_LIST], f"and {rest:,} more, in config.yaml"]
    return value


def _moves_table(changes: dict[str, Any] | None) -> dict[str, Any] | None:
    """Return, for each earlier segment, the share of its ids that each segment has now."""
    if not changes or not changes["moves"]:
        return None
    sources, targets = (sorted({move[end] for move in changes["moves"]}) for end in ("from", "to"))
    if max(len(sources), len(targets)) > _MOST_IN_MOVES_TABLE:
        return None
    rows = {source: dict.fromkeys(targets, 0) for source in sources}
    for move in changes["moves"]:
        rows[move["from"]][move["to"]] = move["ids"]
    return {"targets": targets, "rows": rows}
