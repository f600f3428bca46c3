"""An encoder in SQL: from the user's columns to the scaled features `z0`, `z1` and so on."""

import math

from sqlglot import exp

from scalable_hc.columns.encoder import EARTH_RADIUS_KM, Encoder, Encoding, Place
from scalable_hc.errors import ConfigError
from scalable_hc.limits import MAGNITUDE
from scalable_hc.model import InputShape
from scalable_hc.model.sql.reading import UserColumn, in_order, parsed
from scalable_hc.model.sql.syntax import Sql, Step, case_of, total
from scalable_hc.native.scaler import Scaling
from scalable_hc.tables.text_format import TextFormat


def feature_steps(encoder: Encoder, shape: InputShape, dialect: str) -> dict[str, Step]:
    """Return the steps by name. A feature is null in a row that `predict` would refuse."""
    sources = {name: UserColumn(name, shape, dialect) for name in encoder.spans}
    read: Step = {}
    parts: dict[str, list[Sql]] = {}  # by column, what is read of it
    texts: dict[str, TextFormat] = {}  # the numbers that are stored as text
    for column in encoder.features:
        for value in _values(column, sources[column.name]):
            name = f"shc_x{len(read)}"
            read[name] = value
            parts.setdefault(column.name, []).append(exp.column(name))
            if column.from_text:
                texts[name] = column.text_format or TextFormat("number")
    steps = {"read": read}
    if texts:
        for step, reading in (("signed", in_order), ("parsed", parsed)):
            changed = {name: reading(exp.column(name), texts[name]) for name in texts}
            steps[step] = _unchanged(read) | changed

    cleaned: Step = {}
    scaled: list[Sql] = []
    fills_in = encoder.missing != "error"
    for column in encoder.features:
        source = sources[column.name]
        if column.kind == "text" and not column.ordered:
            name = f"shc_y{len(cleaned)}"
            cleaned[name] = parts[column.name][0]
            scaled += _flags(exp.column(name), column, source, fills_in)
            continue
        for value, scaling in zip(_raw(column, source, parts), column.scalings, strict=True):
            name = f"shc_y{len(cleaned)}"
            cleaned[name] = t"COALESCE({value}, {scaling.median})" if fills_in else value
            scaled.append(_scaled(exp.column(name), scaling, fills_in))

    steps["cleaned"] = cleaned
    features = steps["scaled"] = {f"z{n}": value for n, value in enumerate(scaled)}
    if encoder.unit_rows:
        sq_length = total([f"{name} * {name}" for name in features])
        steps["measured"] = _unchanged(features) | {"row_length": t"NULLIF(SQRT({sq_length}), 0)"}
        steps["unit"] = {name: exp.var(f"{name} / row_length") for name in features}
    return steps


def _unchanged(step: Step) -> Step:
    return {name: exp.column(name) for name in step}


def _values(column: Encoding, source: UserColumn) -> list[Sql]:
    """Return a column's text, its number or each number of its vector."""
    if column.kind == "text":
        return [source.as_category()]
    if column.kind == "number" and column.from_text:
        return [source.undecorated()]
    if column.kind == "number":
        return [source.as_number(may_be_boolean=column.scalings[0].median in (0, 0.5, 1))]
    if column.from_text or source.type.startswith("struct"):
        form = "text" if column.from_text else "Spark ML vectors"
        raise ConfigError(
            f"SQL cannot read the vectors in {column.name!r}, which are {form}. Store them as "
            "arrays, or use `scalable-hc predict`."
        )
    return [source.component(place) for place in range(len(column.scalings))]


def _raw(column: Encoding, source: UserColumn, parts: dict[str, list[Sql]]) -> list[Sql]:
    """Return the values of `Encoding.raw`, with null for a missing or wild one."""
    own = parts[column.name]
    if column.ordered:
        ranks = [(source.category(one), float(rank)) for rank, one in enumerate(column.categories)]
        values = [case_of(own[0], ranks)]
    elif column.place:
        latitude, longitude = (_usable(parts[c.name][0], c, c.scalings[0]) for c in column.sources)
        values = _axes(column.name, column.place, latitude, longitude)
    else:
        values = [_usable(value, column, column.scalings[at]) for at, value in enumerate(own)]
    return [*values, t"{values[0]} * 0"] if column.missing_flag else values


def _axes(name: str, place: Place, latitude: Sql, longitude: Sql) -> list[Sql]:
    """Return what `Place.axes_of` does. Not every database has RADIANS."""
    degree, radius = math.radians(1), EARTH_RADIUS_KM
    lat, lon = t"{latitude} * {degree}", t"{longitude} * {degree} - {place.centre[1]}"
    if name == place.longitude.name:
        return [t"{radius} * COS({lat}) * SIN({lon})"]
    sin, cos = math.sin(place.centre[0]), math.cos(place.centre[0])
    return [
        t"{radius} * (SIN({lat}) * {cos} - COS({lat}) * COS({lon}) * {sin})",
        t"{radius} * (SIN({lat}) * {sin} + COS({lat}) * COS({lon}) * {cos} - 1)",
    ]


def _usable(x: Sql, column: Encoding, scaling: Scaling) -> Sql:
    """Return a number as `Encoding.cleaned` does, with null for a missing or wild one."""
    value = x
    if column.eastward:
        value = t"CASE WHEN {x} < 0 AND {x} >= -180 THEN {x} + 360 ELSE {x} END"
    # NaN fails this too, whether a database sorts it above every number or with none.
    is_usable = t"{value} BETWEEN {scaling.low} AND {scaling.high}"
    if column.placeholders:
        is_usable = t"{is_usable} AND NOT {x} IN ({column.missing_numbers})"
    return t"CASE WHEN {is_usable} THEN {value} END"


def _scaled(value: Sql, scaling: Scaling, fills_in: bool) -> Sql:
    """Return the formula of `Scaling`, without the steps that change nothing."""
    y = value
    if scaling.origin:
        y = t"{y} - {scaling.origin}"
    if scaling.knee:
        y = t"{y} * {1 / scaling.knee}"
        y = t"SIGN({y}) * LN(ABS({y}) + SQRT(POWER({y}, 2) + 1))"  # Few have ASINH.
    if scaling.factor != 1:
        y = t"{y} * {scaling.factor}"
    if scaling.shift:
        y = t"{y} - {scaling.shift}"
    if scaling.cap < MAGNITUDE:
        y = t"LEAST(GREATEST({y}, -{scaling.cap}), {scaling.cap})"
    if scaling.importance != 1:
        y = t"{y} * {scaling.importance}"
    # In some databases LEAST passes over a null.
    return y if fills_in else t"CASE WHEN {value} IS NOT NULL THEN {y} END"


def _flags(text: Sql, column: Encoding, source: UserColumn, fills_in: bool) -> list[Sql]:
    """Return a feature for each category: its scaled flag, or 0."""
    placeholders = [source.category(str(one)) for one in column.placeholders]
    is_present = t"NOT {text} IN ({placeholders})" if placeholders else t"NOT {text} IS NULL"
    zero = 0.0 if fills_in else t"CASE WHEN {is_present} THEN 0e0 END"
    flags = []
    for category, scaling in zip(column.categories, column.scalings, strict=True):
        size = float(scaling.factor * scaling.importance)
        flags.append(t"CASE WHEN {text} = {source.category(category)} THEN {size} ELSE {zero} END")
    return flags
