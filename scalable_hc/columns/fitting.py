"""Settles the roles on the sample's values, and fits the encoder."""

from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalable_hc import limits
from scalable_hc.arrays import texts, to_numpy, whole
from scalable_hc.columns import ids
from scalable_hc.columns.choosing import Roles, check_width, no_features_error
from scalable_hc.columns.encoder import Encoder, Encoding
from scalable_hc.columns.importance import alike_columns, alike_gaps, spread_rows, weighted
from scalable_hc.columns.missing import UsableValues, find_placeholders, telling_gaps, usable_values
from scalable_hc.columns.outcomes import check_varies, no_and_yes
from scalable_hc.columns.roles import (
    CONSTANT,
    DESCRIBED,
    NUMBERS_THE_ROWS,
    Role,
    by_sample,
    text_by_sample,
)
from scalable_hc.columns.scaling import (
    fit_scaling,
    flag_size,
    in_kilometres,
    on_the_sphere,
    shared_order,
    with_missing_flag,
)
from scalable_hc.config.settings import Config
from scalable_hc.errors import ConfigError, InputError, listing
from scalable_hc.native.scaler import Scaling
from scalable_hc.native.threads import on_threads
from scalable_hc.tables import names
from scalable_hc.tables.schema import Kind
from scalable_hc.tables.table import Table
from scalable_hc.tables.text_format import UNREADABLE, parse_numbers
from scalable_hc.tables.text_rules import FEW_VALUES
from scalable_hc.tables.values import vector_block, vector_size

_FEWEST_NAMES = 10  # Fewer different texts can be categories, even if most rows have their own.
# So many of a vector's numbers share a line of the processor's cache.
_COMPONENTS_AT_ONCE = 16
_ROWS_TO_COMPARE_COLUMNS = 8192
_FEWEST_QUESTIONS, _ANSWERS_OF_SCALE = 3, range(3, 12)

# Columns get a second chance in these roles. They are "listed", so that no rule overrules them.
_TELLING_GAPS = Role("feature", "one value or none", listed=True)
_ONLY_TEXT = Role("feature", "text, in a table with no other feature", listed=True)


def fit_encoder(
    table: Table, sample: pa.Table, roles: Roles, config: Config, threads: int
) -> tuple[Encoder, Roles]:
    """Return the encoder and the final roles. `sample` has the columns of `roles.kinds`."""
    fitter, settings = _Fitter(table, sample, roles, config, threads), roles.settings
    used = list(roles.kinds)
    fits = on_threads(lambda name: fitter.fit(name, roles.by_column[name]), used, threads)
    fitted = dict(zip(used, fits, strict=True))
    encodings = {name: found for name, found in fitted.items() if isinstance(found, Encoding)}
    dropped = {name: found for name, found in fitted.items() if isinstance(found, Role)}
    # A column that was sampled only because it might be the id keeps its first role.
    by_column = roles.by_column | {n: r for n, r in dropped.items() if n not in roles.maybe_ids}
    check_width(sum(len(encoding.scalings) for encoding in encodings.values()))

    encodings |= fitter.places(encodings)
    constants = [name for name in dropped if dropped[name] == CONSTANT]
    if not _features(encodings) and not fitter.with_missing_flags(encodings, constants):
        answers = fitter.text_as_features(encodings)
        by_column |= dict.fromkeys(answers, _ONLY_TEXT)
        encodings |= answers
    encodings |= fitter.with_shared_orders(encodings)
    encodings |= fitter.with_missing_flags(encodings, constants)
    by_column |= {name: _TELLING_GAPS for name in constants if name in encodings}
    if all(feature.place for feature in _features(encodings)):
        encodings |= {feature.name: in_kilometres(feature) for feature in _features(encodings)}

    roles = replace(roles, by_column=by_column)
    if roles.ids == ids.POSITION and config.input.id == "auto":
        counters = [table.schema[name] for name in dropped if dropped[name] == NUMBERS_THE_ROWS]
        if best := min(filter(ids.can_be_id, counters), key=ids.rank_of_counter, default=None):
            by_column[best.name], roles.ids = NUMBERS_THE_ROWS._replace(use="id"), (best.name,)

    columns = tuple(encodings[name] for name in used if name in encodings)
    is_cosine, is_steered = config.tree.metric == "cosine", settings.importance == "outcome"
    encoder = Encoder(columns, is_cosine, settings.missing, settings.outcome, is_steered)
    check_width(encoder.width)
    if not encoder.width:
        raise no_features_error(by_column)
    alike = alike_columns(encoder, sample, table.reader.weights(sample)) if settings.balance else []
    given = settings.importance if isinstance(settings.importance, dict) else {}
    return weighted(encoder, given, alike), roles


def fit_profiled(table: Table, sample: pa.Table, roles: Roles, config: Config) -> list[Encoding]:
    """Return encodings for `roles.kinds`, which are all listed to be profiled."""
    return _Fitter(table, sample, roles, config, threads=1).refitted(list(roles.kinds), DESCRIBED)


def _features(encodings: dict[str, Encoding]) -> list[Encoding]:
    return [encoding for encoding in encodings.values() if encoding.scalings]


class _Fitter:
    """Fits the columns of one sample, each by itself, so that threads can share the work."""

    def __init__(
        self, table: Table, sample: pa.Table, roles: Roles, config: Config, threads: int
    ) -> None:
        self._table, self._sample, self._roles, self._threads = table, sample, roles, threads
        self._weights = None if table.reader.weight is None else table.reader.weights(sample)
        scale = config.features.scale
        self._usual_scale = scale if isinstance(scale, str) else "auto"
        self._scales = roles.settings.scale if isinstance(roles.settings.scale, dict) else {}
        self._settings, self._seeks_outliers = roles.settings, bool(config.cut.outliers)
        numbers = [name for name, kind in roles.kinds.items() if kind == "number"]
        self._copies = ids.Copies(
            {name: self._numbers(name) for name in ids.columns_to_compare(numbers)}
        )

    def fit(self, name: str, role: Role) -> Encoding | Role:
        """Return how the column is encoded, or the role that leaves it out."""
        if name in self._roles.maybe_ids:
            is_id = self._numbers_the_rows(name)
            return NUMBERS_THE_ROWS if is_id else role
        if name in self._settings.outcome:
            return self._fit_outcome(name, role)
        match self._roles.kinds[name]:
            case "text":
                return self._fit_text(name, role)
            case "vector":
                return self._fit_vector(name)
        return self._fit_number(name, role)

    def places(self, encodings: dict[str, Encoding]) -> dict[str, Encoding]:
        """Return new encodings for each latitude and longitude that are scaled by `auto`."""
        numbers = [n for n, e in encodings.items() if e.kind == "number" and e.scalings]
        scaled_by_auto = [name for name in numbers if self._scale(name) == "auto"]
        found: dict[str, Encoding] = {}
        for north, east in names.coordinate_pairs(scaled_by_auto):
            weights = self._table.reader.weights(self._sample)
            found |= on_the_sphere(encodings[north], encodings[east], self._sample, weights)
        return found

    def with_missing_flags(
        self, encodings: dict[str, Encoding], constants: list[str]
    ) -> dict[str, Encoding]:
        """Return, each with a flag, the columns whose gaps say something of the rows.

        `constants` are judged too, since a pivot table has only ones and blanks.
        """
        if self._settings.missing != "auto":
            return {}
        encoder = Encoder((*_features(encodings), *self.refitted(constants, _TELLING_GAPS)))
        if all(column.kind == "vector" for column in encoder.features):
            return {}
        sample, shares = self._some_rows
        gaps = telling_gaps(encoder, sample, shares)
        columns, flagged = [column for column in encoder.features if column.name in gaps], {}
        for group in alike_gaps(list(gaps.values()), shares) if gaps else []:
            for column in (columns[at] for at in group):  # They share the weight of one flag.
                codes = np.where(gaps[column.name], 0, -1)
                size = flag_size(codes, shares, self._scale(column.name)) / len(group) ** 0.5
                flagged[column.name] = with_missing_flag(column, size)
        return flagged

    def with_shared_orders(self, encodings: dict[str, Encoding]) -> dict[str, Encoding]:
        """Return as ranks the texts that are answers on one scale, as in a survey."""
        texts = [c for c in _features(encodings) if c.kind == "text" and not c.ordered]
        texts = [column for column in texts if column.name not in self._settings.types]
        scales = {
            tuple(sorted(c.categories)) for c in texts if len(c.categories) in _ANSWERS_OF_SCALE
        }
        ranked: dict[str, Encoding] = {}
        for answers in sorted(scales, key=lambda answers: (-len(answers), answers)):
            questions = [c for c in texts if c.name not in ranked and {*c.categories} <= {*answers}]
            if len(questions) < _FEWEST_QUESTIONS:
                continue
            sample, shares = self._some_rows
            codes = np.array([replace(c, categories=answers).codes(sample) for c in questions])
            if (places := shared_order(codes, len(answers), shares)) is not None:
                order = tuple(answers[at] for at in places)
                ranked |= {column.name: self._as_ranks(column, order) for column in questions}
        return ranked

    @cached_property
    def _some_rows(self) -> tuple[pa.Table, np.ndarray]:
        weights = self._table.reader.weights(self._sample)
        return spread_rows(self._sample, weights, _ROWS_TO_COMPARE_COLUMNS)

    def text_as_features(self, profiled: dict[str, Encoding]) -> dict[str, Encoding]:
        """Return as features the texts that vary, unless the user has them only described."""
        texts = [c for c in profiled.values() if c.kind == "text" and np.ptp(c.codes(self._sample))]
        unlisted = [c.name for c in texts if not self._roles.by_column[c.name].listed]
        in_files = [name for name in unlisted if not self._table.schema[name].is_folder_key]
        return {column.name: column for column in self.refitted(in_files, _ONLY_TEXT)}

    def refitted(self, columns: list[str], role: Role) -> list[Encoding]:
        return [found for name in columns if isinstance(found := self.fit(name, role), Encoding)]

    def _scale(self, name: str) -> str:
        return self._scales.get(name, self._usual_scale)

    def _numbers(self, name: str) -> np.ndarray:
        return to_numpy(self._sample[name], np.float64, np.nan)

    def _as_read(self, name: str, kind: Kind) -> Encoding:
        column = self._table.schema[name]
        from_text = column.is_stored_as_text or column.spells in ("amount", "duration")
        return Encoding(name, kind, from_text=from_text, text_format=column.format)

    def _usable(self, encoding: Encoding) -> UsableValues:
        """Return the sampled values that are not missing, wild or placeholders."""
        return usable_values(encoding.raw(self._sample)[0], self._weights)

    def _fit_number(self, name: str, role: Role) -> Encoding | Role:
        column = self._table.schema[name]
        given = self._settings.missing_values.get(name)
        encoding = replace(self._as_read(name, "number"), placeholders=_as_numbers(given or ()))
        values = self._usable(encoding)
        if given is None and (found := find_placeholders(values.values)):
            encoding = replace(encoding, placeholders=found)
            values = self._usable(encoding)

        if name in self._settings.types and not len(values.values):
            raise InputError(f"features.types makes {name!r} a number, but the sample has none.")
        if role.use == "profile":
            return replace(encoding, profile=fit_scaling(values, "none")[0])
        if not role.listed:
            unfit = by_sample(column, values.values, self._numbers_the_rows(name))
            if unfit:
                return unfit
        scaling, transform = fit_scaling(values, self._scale(name), self._seeks_outliers)
        return replace(encoding, transform=transform, scalings=(scaling,))

    def _fit_outcome(self, name: str, role: Role) -> Encoding:
        """An outcome is profiled as a number, also where it is in words."""
        if self._roles.kinds[name] == "text":
            missing = tuple(map(_as_text, self._settings.missing_values.get(name, ())))
            words = Encoding(name, "number", answers=no_and_yes(name, self._sample[name], missing))
            encoding = replace(words, profile=Scaling(low=0, high=1, median=0))
        else:
            encoding = cast(Encoding, self._fit_number(name, role))
        check_varies(name, self._usable(encoding))
        return encoding

    def _numbers_the_rows(self, name: str) -> bool:
        column, schema = self._table.schema[name], self._table.schema
        values = self._numbers(name)
        # pandas stores integers as floats where some are missing.
        has_gaps = not column.is_duration and bool(np.isnan(values).any())
        if not (column.is_integer or column.is_stored_as_text or has_gaps):
            return False
        values = values[(np.abs(values) < UNREADABLE) & self._copies.originals(name, values)]
        if (values != np.floor(values)).any():
            return False
        leads = name == next(iter(schema)) and self._roles.ids == ids.POSITION
        rows, stored_rows = int(self._table.rows.sum()), self._table.stored_rows
        return ids.numbers_the_rows(column, values, leads, rows, stored_rows)

    def _fit_text(self, name: str, role: Role) -> Encoding | Role:
        placeholders = tuple(map(_as_text, self._settings.missing_values.get(name, ())))
        values = whole(self._sample[name]).drop_null()
        if placeholders:
            values = values.filter(pc.invert(pc.is_in(values, texts(placeholders))))
        found, counts = pc.value_counts(values.view(pa.large_binary())).flatten()
        if role.use == "feature" and len(found) > limits.CATEGORIES:
            raise ConfigError(
                f"The text column {name!r}, listed {role.reason}, has {len(found):,} or "
                f"more values; the limit is {limits.CATEGORIES:,}. Group them, or if they are "
                "numbers, store them as numbers."
            )
        if role.use == "feature" and len(found) > max(_FEWEST_NAMES, len(values) / 2):
            raise ConfigError(
                f"The text column {name!r}, listed {role.reason}, has {len(found):,} different "
                f"values in {len(values):,} rows. Rows that share no value cannot be grouped by "
                "it. Leave it out, group its values, or embed the texts as vectors."
            )
        unfit = text_by_sample(len(found), len(values))
        if unfit and not role.listed:
            return unfit

        ranked = sorted(zip(-to_numpy(counts, np.int64), found.to_pylist(), strict=True))
        categories = tuple(value.decode(errors="replace") for _, value in ranked)
        encoding = Encoding(name, "text", placeholders=placeholders)
        order = self._order(name, categories, placeholders)
        if role.use == "profile":
            return replace(encoding, categories=order or categories[:FEW_VALUES])
        if not categories:
            raise _no_value_error(name)
        if order:
            return self._as_ranks(encoding, order)
        encoding = replace(encoding, categories=categories)
        factor = flag_size(encoding.codes(self._sample), self._weights, self._scale(name))
        flags = (Scaling(low=0, high=1, median=0, factor=factor),) * len(categories)
        transform = "0/1 per value" if factor == 1 else f"0/{factor:.3g} per value"
        return replace(encoding, transform=transform, scalings=flags)

    def _as_ranks(self, text: Encoding, order: tuple[str, ...]) -> Encoding:
        text = replace(text, categories=order, ordered=True)
        scaling, transform = fit_scaling(self._usable(text), self._scale(text.name))
        return replace(text, transform=f"rank, then {transform}", scalings=(scaling,))

    def _order(
        self, name: str, found: tuple[str, ...], missing: tuple[str, ...]
    ) -> tuple[str, ...]:
        """Return a text's values from low to high, or none if they have no order."""
        declared = self._settings.types.get(name)
        if declared == "category":
            return ()
        given = map(_as_text, declared or self._roles.orders.get(name, ()))
        order = tuple(value for value in dict.fromkeys(given) if value not in missing)
        strangers = [repr(value) for value in found if value not in order]
        if strangers and declared:
            raise ConfigError(
                f"features.types gives the order of {name!r} without {listing(strangers, 5)}. "
                "Give each value its place, or list it in features.missing_values."
            )
        return () if strangers or len(order) > limits.CATEGORIES else order

    def _fit_vector(self, name: str) -> Encoding:
        vectors = whole(self._sample[name])
        size = vector_size(vectors)
        if not size:
            raise _no_value_error(name)
        check_width(size)
        usual = "none" if self._usual_scale == "auto" else self._usual_scale
        scale = self._scales.get(name, usual)
        block = vector_block(vectors, name, size)

        def fit_some(first: int) -> list[Scaling]:
            components = np.ascontiguousarray(block[first : first + _COMPONENTS_AT_ONCE])
            return [
                fit_scaling(usable_values(values, self._weights), scale)[0] for values in components
            ]

        parts = on_threads(fit_some, range(0, size, _COMPONENTS_AT_ONCE), self._threads)
        scalings = tuple(chain.from_iterable(parts))
        encoding = replace(
            self._as_read(name, "vector"),
            transform=f"vector of {size:,}, scale {scale}",
            scalings=scalings,
        )
        lengths = usable_values(encoding.profiled(self._sample, block), self._weights)
        return replace(encoding, profile=fit_scaling(lengths, "none")[0])


def _no_value_error(name: str) -> InputError:
    return InputError(f"{name!r} is listed as a feature, but has no value in the sample.")


def _as_text(value: float | str) -> str:
    return value if isinstance(value, str) else str(value).removesuffix(".0")


def _as_numbers(values: tuple[float | str, ...]) -> tuple[float, ...]:
    """Return the values that are numbers. In a column of numbers, any other is missing anyway."""
    if not values:
        return ()
    numbers = parse_numbers(texts(map(_as_text, values))).drop_null().to_pylist()
    return tuple(number for number in numbers if number != UNREADABLE)
