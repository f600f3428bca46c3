"""An encoder in SQL: from the user's columns to the scaled features `z0`, `z1` and so on."""

import math

from sqlglot import exp

from scalable_hc.columns.encoder import EARTH_RADIUS_KM, Encoder, Encoding, Place
from scalable_hc.errors import ConfigError
from scalable_hc.limits import MAGNITUDE
from scalable_hc.model import InputShape, StoredColumn
from scalable_hc.model.sql import reading
from scalable_hc.model.sql.syntax import Sql, Step, case_of, filled, number, total
from scalable_hc.native.scaler import Scaling
from scalable_hc.tables.text_format import TextFormat


def feature_steps(encoder: Encoder, shape: InputShape, dialect: str) -> dict[str, Step]:
    """Return the steps by name. A feature is null in a row that `predict` would refuse."""
    read: Step = {}
    parts: dict[str, list[Sql]] = {}  # by column, what is read of it
    numbers_as_text: dict[str, TextFormat] = {}
    for column in encoder.features:
        for value in _values(column, shape.column(column.name), dialect):
            name = f"shc_x{len(read)}"
            read[name] = value
            parts.setdefault(column.name, []).append(exp.column(name))
            if column.from_text:
                numbers_as_text[name] = column.text_format or TextFormat("number")

    cleaned: Step = {}
    scaled: list[Sql] = []
    fills_in = encoder.missing != "error"
    for column in encoder.features:
        source = shape.column(column.name)
        if column.kind == "text" and not column.ordered:
            name = f"shc_y{len(cleaned)}"
            cleaned[name] = parts[column.name][0]
            scaled += _flags(exp.column(name), column, source, fills_in)
            continue
        for value, scaling in zip(_raw(column, source, parts), column.scalings, strict=True):
            name = f"shc_y{len(cleaned)}"
            or_median = filled("COALESCE($x, $median)", x=value, median=scaling.median)
            cleaned[name] = or_median if fills_in else value
            scaled.append(_scaled(exp.column(name), scaling, fills_in))

    steps = {"read": read}
    if numbers_as_text:
        signed = {n: reading.in_order(exp.column(n), f) for n, f in numbers_as_text.items()}
        parsed = {n: reading.parsed(exp.column(n), f) for n, f in numbers_as_text.items()}
        steps["signed"] = _unchanged(read) | signed
        steps["parsed"] = _unchanged(read) | parsed
    steps["cleaned"] = cleaned
    features = steps["scaled"] = {f"z{n}": value for n, value in enumerate(scaled)}
    if encoder.unit_rows:
        length = filled("NULLIF(SQRT($x), 0)", x=total([f"{name} * {name}" for name in features]))
        steps["measured"] = _unchanged(features) | {"row_length": length}
        steps["unit"] = {name: exp.var(f"{name} / row_length") for name in features}
    return steps


def _unchanged(step: Step) -> Step:
    return {name: exp.column(name) for name in step}


def _values(column: Encoding, source: StoredColumn, dialect: str) -> list[Sql]:
    """Return a column's text, its number or each number of its vector."""
    if column.kind == "text":
        return [reading.as_category(source)]
    if column.from_text and column.kind == "vector":
        raise ConfigError(
            f"SQL cannot read the vectors in {column.name!r}, which are text. Store them as "
            "arrays, or use `scalable-hc predict`."
        )
    if column.from_text:
        return [reading.undecorated(source, dialect)]
    if column.kind == "number":
        may_be_boolean = column.scalings[0].median in (0, 0.5, 1)
        return [reading.as_number(source, dialect, may_be_boolean)]
    if (source.type or "").startswith("struct"):
        raise ConfigError(
            f"SQL cannot read the Spark ML vectors in {column.name!r}. Store them as arrays, "
            "or use `scalable-hc predict`."
        )
    return [reading.component(source, place, dialect) for place in range(len(column.scalings))]


def _raw(column: Encoding, source: StoredColumn, parts: dict[str, list[Sql]]) -> list[Sql]:
    """Return the values of `Encoding.raw`, with null for a missing or wild one."""
    own = parts[column.name]
    if column.ordered:
        categories = [reading.category(value, source) for value in column.categories]
        values = [case_of(own[0], [(one, number(rank)) for rank, one in enumerate(categories)])]
    elif column.place:
        latitude, longitude = (_usable(parts[c.name][0], c, c.scalings[0]) for c in column.sources)
        values = _axes(column.name, column.place, latitude, longitude)
    else:
        values = [_usable(value, column, column.scalings[at]) for at, value in enumerate(own)]
    return [*values, filled("$x * 0", x=values[0])] if column.missing_flag else values


def _axes(name: str, place: Place, latitude: Sql, longitude: Sql) -> list[Sql]:
    """Return what `Place.axes_of` does. Not every database has RADIANS."""
    degree = math.radians(1)
    known = {
        "radius": EARTH_RADIUS_KM,
        "lat": filled("$x * $degree", x=latitude, degree=degree),
        "lon": filled("$x * $degree - $centre", x=longitude, degree=degree, centre=place.centre[1]),
        "sin": math.sin(place.centre[0]),
        "cos": math.cos(place.centre[0]),
    }
    if name == place.longitude.name:
        return [filled("$radius * COS($lat) * SIN($lon)", **known)]
    return [
        filled("$radius * (SIN($lat) * $cos - COS($lat) * COS($lon) * $sin)", **known),
        filled("$radius * (SIN($lat) * $sin + COS($lat) * COS($lon) * $cos - 1)", **known),
    ]


def _usable(value: Sql, column: Encoding, scaling: Scaling) -> Sql:
    """Return a number as `Encoding.cleaned` does, with null for a missing or wild one."""
    stored_value = value
    if column.eastward:
        value = filled("CASE WHEN $x < 0 AND $x >= -180 THEN $x + 360 ELSE $x END", x=value)
    # NaN fails this too, whether a database sorts it above every number or with none.
    is_usable = filled("$x BETWEEN $low AND $high", x=value, low=scaling.low, high=scaling.high)
    if column.placeholders:
        placeholders = map(number, map(float, column.missing_numbers))
        is_usable = is_usable.and_(stored_value.isin(*placeholders).not_())
    return exp.case().when(is_usable, value)


def _scaled(value: Sql, scaling: Scaling, fills_in: bool) -> Sql:
    """Return the formula of `Scaling`, without the steps that change nothing."""
    y = value
    if scaling.origin:
        y = filled("$y - $origin", y=y, origin=scaling.origin)
    if scaling.knee:
        y = filled("$y * $per_knee", y=y, per_knee=1 / scaling.knee)
        y = filled("SIGN($y) * LN(ABS($y) + SQRT(POWER($y, 2) + 1))", y=y)  # Few have ASINH.
    if scaling.factor != 1:
        y = filled("$y * $factor", y=y, factor=scaling.factor)
    if scaling.shift:
        y = filled("$y - $shift", y=y, shift=scaling.shift)
    if scaling.cap < MAGNITUDE:
        y = filled("LEAST(GREATEST($y, -$cap), $cap)", y=y, cap=scaling.cap)
    if scaling.importance != 1:
        y = filled("$y * $importance", y=y, importance=scaling.importance)
    # In some databases LEAST passes over a null.
    return y if fills_in else filled("CASE WHEN $x IS NOT NULL THEN $y END", x=value, y=y)


def _flags(text: Sql, column: Encoding, source: StoredColumn, fills_in: bool) -> list[Sql]:
    """Return a feature for each category: its scaled flag, or 0."""
    is_present = text.is_(exp.null()).not_()
    if column.placeholders:
        placeholders = [reading.category(str(one), source) for one in column.placeholders]
        is_present = text.isin(*placeholders).not_()
    flags = []
    for category, scaling in zip(column.categories, column.scalings, strict=True):
        size = number(scaling.factor * scaling.importance)
        flag = exp.case().when(text.eq(reading.category(category, source)), size)
        flags.append(flag.else_(number(0)) if fills_in else flag.when(is_present, number(0)))
    return flags
