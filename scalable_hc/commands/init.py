"""`init`: a commented config with each column's role and the reason."""

import json

import numpy as np

from scalable_hc.checks.panel import Panel, PanelPicker, threshold_for
from scalable_hc.cluster.options import USUAL_MICRO_CLUSTERS, Method
from scalable_hc.cluster.recipe import Recipe
from scalable_hc.columns.choosing import Roles, first_roles, with_embedding_defaults
from scalable_hc.columns.encoder import Encoder
from scalable_hc.columns.fitting import fit_encoder
from scalable_hc.columns.ids import POSITION
from scalable_hc.config.load import Overrides, check_overrides, load_config
from scalable_hc.config.settings import Config
from scalable_hc.engine import Engine
from scalable_hc.passes.sample import SamplePlan, draw_uniform
from scalable_hc.tables.source import Piece
from scalable_hc.tables.table import OPENING_KEYS, Table, open_table
from scalable_hc.wording import percent

_REPEATS_HEADROOM = 1.5  # The share is estimated from some of the ids, and varies by week.
_REST = """
cut:
  k: auto  # or a number, or a list such as [4, 12] for nested levels

output:
  path: {store}
"""


def init(paths: list[str], store: str = "store", overrides: Overrides | None = None) -> str:
    """Return a config for a table. Its paths are absolute, so it runs from any folder."""
    check_overrides(overrides, OPENING_KEYS, "init")
    config = load_config({"input": {"path": paths}, "output": {"path": store}}, overrides)
    with Engine() as engine:
        table = open_table(config.input, engine)
        roles = first_roles(table, config, engine)
        config = with_embedding_defaults(config, roles.by_column)
        recipe = Recipe(Method(), USUAL_MICRO_CLUSTERS, seed=config.seed)
        plan = SamplePlan.for_fitting(table, roles.kinds, roles.width, recipe)
        sample = draw_uniform(plan, engine).rows
        encoder, roles = fit_encoder(table, sample, roles, config, engine.threads)
        repeats = None if roles.ids == POSITION else _repeated_share(table, roles.ids, engine)
    lines = [f"# {table.stored_rows:,} rows. Run with: scalable-hc run THIS_FILE"]
    lines += ["", "input:", *_input(config, roles, encoder)]
    lines += ["", "features:", *_features(roles, encoder)]
    if encoder.unit_rows:
        scale = config.features.scale
        lines += [f"  scale: {scale}  # topics differ in direction from the mean"]
        lines += ["", "tree:", f"  metric: {config.tree.metric}"]
    lines += _room_for_repeats(repeats or 0.0, config.checks.duplicate_ids or 0.0)
    return "\n".join(lines) + "\n" + _REST.format(store=_quoted(config.output.path))


def _input(config: Config, roles: Roles, encoder: Encoder) -> list[str]:
    lines = ["  path:", *(f"    - {_quoted(path)}" for path in config.input.path)]
    given = config.input.model_dump(mode="json", exclude_unset=True, exclude={"path"})
    lines += [f"  {key}: {json.dumps(value)}" for key, value in given.items()]
    if roles.ids == POSITION:
        lines.append("  id: auto  # no column identifies the rows, so labels carry _file and _row")
    else:
        lines += ["  id:", *_entries(roles, encoder, "id")]
    return lines


def _features(roles: Roles, encoder: Encoder) -> list[str]:
    lines = ["  columns:", *_entries(roles, encoder, "feature")]
    described = _entries(roles, encoder, "profile")
    if described:
        lines += ["  describe:  # profiled, never clustered on", *described]
    if roles.texts:
        lines += ["  text:  # gives keywords and examples", *_entries(roles, encoder, "text")]
    coded = [column for column in encoder.columns if column.placeholders]
    if coded:
        lines.append("  missing_values:  # far from all other values; write [] if real")
        lines += [f"    {_quoted(c.name)}: {json.dumps(c.placeholders)}" for c in coded]
    left_out = _entries(roles, encoder, "left out", lead="  #   ")
    if left_out:
        lines += ["  # Left out:", *left_out]
    return lines


def _entries(roles: Roles, encoder: Encoder, use: str, lead: str = "    - ") -> list[str]:
    """Return a line for each column of this use, with the reason as a comment."""
    transforms = {column.name: f"; {column.transform}" for column in encoder.features}
    comments = {
        _quoted(name): _one_line(role.reason) + transforms.get(name, "")
        for name, role in roles.by_column.items()
        if role.use == use
    }
    width = min(32, max(map(len, comments), default=0))
    return [f"{lead}{name:<{width}}  # {comment}" for name, comment in comments.items()]


def _room_for_repeats(share: float, usual_limit: float) -> list[str]:
    """Return a limit that today's table passes, and one with a shard delivered twice does not."""
    limit = min(1.0, _REPEATS_HEADROOM * share)
    if limit <= usual_limit:
        return []
    comment = f"{percent(share, 1)} of the rows share their id; is that as it should be?"
    return ["", "checks:", f"  duplicate_ids: {limit:.2g}  # {comment}"]


def _repeated_share(table: Table, ids: tuple[str, ...], engine: Engine) -> float | None:
    """Naming an id turns on the check for repeats, and the config must run as it stands."""
    threshold = threshold_for(table.stored_rows)

    def of_piece(piece: Piece) -> Panel:
        picker = PanelPicker(threshold, piece.number)
        for _, batch in table.reader.batches(piece, ids):
            picker.add([batch[name] for name in ids], np.zeros(len(batch)))
        return picker.panel()

    return engine.reduce("ids", of_piece, table.pieces, Panel.merged).duplicate_share


def _quoted(name: str) -> str:
    # JSON's strings are YAML's too, but YAML refuses some unprintable characters unescaped.
    return json.dumps(name, ensure_ascii=not name.isprintable())


def _one_line(text: str) -> str:
    return text if text.isprintable() else ascii(text)
