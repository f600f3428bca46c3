"""The rules that give a column of text its `TextFormat`.

`by_values` judges one column. `csv_formats` and `stored_text_format` add what is known besides:
in a CSV file everything is text, while elsewhere a writer has chosen to store text.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalable_hc.arrays import to_numpy
from scalable_hc.errors import InputError
from scalable_hc.tables import names
from scalable_hc.tables.text_format import (
    AMBIGUOUS,
    BLANK,
    CLOCK,
    DIGIT,
    TEXT,
    TIME_TYPES,
    UNREADABLE,
    VECTOR,
    TextFormat,
    TextType,
    matches,
    may_hold,
    plain_numbers,
    shows_mark,
    where,
    without_blanks,
)

FEW_VALUES = 50
_LOCAL_DATE = r"^\s*(\d\d?[/-]\d\d?[/-]\d\d(\d\d)?|\d\d\.\d\d\.\d\d|\d\d?\.\d\d?\.\d{4})(\s|$)"

_MOST_WORDS_AMONG_NUMBERS = 3
_MOST_MISFIT_SHARE = 0.01
_FIRST_VALUES = 100
_FIRST_HOUR_OF_THE_DAY = np.timedelta64(6, "h")
_DIGIT_CODE = r"^\s*(0\d+|\+\d{8,}|\d{16,})\s*$"  # 007, a telephone, a card
_GROUPED_CODE = r"^\d{3}([. ]\d{3}){2,}$"  # 100.101.123
_LETTERED_CODE = r"^([A-Z]+[-_]?)?\d+$"  # A12 beside 11 and 13
_WORDS_AND_DIGITS = r"[A-Za-z]{4}.*\d|[A-Za-z] [A-Za-z].*[A-Za-z] [A-Za-z]"
_CURRENCIES = (
    "AED|ARS|AUD|BDT|BGN|BHD|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|EUR|GBP|GHS|HKD|HUF|IDR|ILS|INR|"
    "ISK|JPY|KES|KRW|KWD|KZT|LKR|MAD|MXN|MYR|NGN|NOK|NZD|OMR|PEN|PHP|PKR|PLN|QAR|RMB|RON|RSD|RUB|"
    "SAR|SEK|SGD|THB|TRY|TWD|UAH|USD|VND|XAF|XOF|ZAR|"
    r"Ft|Kč|kr\.?|lei|RM|Rp|Rs\.?|zł|円|元|원"
)
_CURRENCY = (
    rf"^[\s(+-]*(?:(?P<before>{_CURRENCIES})[^A-Za-z]|(?P<dollar>[A-Z]{{1,2}})\$)"  # USD 12, R$ 12
    rf"|[^A-Za-z](?P<after>{_CURRENCIES})\W*$"
)
_UNIT = r"\d (?P<after>[A-Za-z°][A-Za-z/²³]{0,9})\s*$"
_ORDERS = ("%d/%m/%Y", "%m/%d/%Y", "%Y/%m/%d", "%d/%m/%y", "%m/%d/%y", "%y/%m/%d")
_DAYS = [order.replace("/", mark) for mark in "/.-" for order in _ORDERS]
_DAYS += ["%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y"]
_HOURS = (" %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_LOCAL_TIMES = [TextFormat("date", day) for day in _DAYS]
_LOCAL_TIMES += [TextFormat("time", day + hour) for day in _DAYS for hour in _HOURS]
_MAY_BE_TIME = r"^\s*(\d+[-/. ]\w+[-/. ]\d\d|[A-Za-z]{3,9} \d\d?, \d{4})"
_TYPE_OF_ARROW: dict[str, TextType] = {
    "int": "whole",
    "uint": "whole",
    "double": "number",
    "float": "number",
    "bool": "flag",
    "string": "text",
    "large_string": "text",
    "time64": "text",
    "timestamp": "time",
    "date": "date",
}


@dataclass(frozen=True)
class Known:
    """What a model and the settings say of a table's columns, beside their values."""

    formats: Mapping[str, TextFormat] = field(default_factory=dict)  # of those read from text
    types: Mapping[str, str] = field(default_factory=dict)  # as Arrow writes them
    ids: tuple[str, ...] = ()
    used: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()  # stored text that stays text, whatever it spells
    added: tuple[str, ...] = ()  # columns that it is about to use, whose values decide their format
    compared: tuple[str, ...] = ()  # columns whose values choose rows

    def format_of(self, name: str) -> TextFormat | None:
        """Return the column's format, or else the one that gives its type."""
        if name in self.added:
            return None
        of_arrow = self.types.get(name, "")
        types = [type_ for start, type_ in _TYPE_OF_ARROW.items() if of_arrow.startswith(start)]
        return self.formats.get(name) or (TextFormat(types[0]) if types else None)


def by_values(name: str, text: pa.Array) -> TextFormat:
    """Return what text without blanks spells. Numbers have no decimal mark yet."""
    if not len(text):
        return TextFormat("empty")
    if plain_numbers(text) is not None:
        is_whole = not may_hold(text, ".") and _all_fit(TextFormat("whole"), text)
        if is_whole or not _are_codes(text):
            return TextFormat("whole" if is_whole else "number")
        return TEXT
    first = text[:_FIRST_VALUES]
    if matches(first, r"(?i)^\s*(true|false)\s*$").all() and _all_fit(TextFormat("flag"), text):
        return TextFormat("flag")
    if not matches(first, DIGIT).any():
        return TEXT
    if matches(first, VECTOR).mean() > 0.5:
        return _as_vectors(text)
    if matches(first, CLOCK).mean() > 0.5:
        return _as_durations(name, text)
    times = _as_times(text) if matches(first, _MAY_BE_TIME).all() else None
    if times or matches(first, _WORDS_AND_DIGITS).mean() > 0.5:
        return times or TEXT
    return _as_numbers(text)


def _misfits(format_: TextFormat, text: pa.Array) -> pa.Array:
    return where(text, format_.misfits(text, format_.read(text)))


def _all_fit(format_: TextFormat, text: pa.Array) -> bool:
    return not len(_misfits(format_, text[:1])) and not len(_misfits(format_, text))


def _are_rare(misfits: pa.Array, text: pa.Array) -> bool:
    return len(misfits) <= max(1, _MOST_MISFIT_SHARE * len(text))


def _as_vectors(text: pa.Array) -> TextFormat:
    """Lists of several lengths are no vectors, and bins such as [0, 10] are categories."""
    vectors, first = TextFormat("vector"), text[:_FIRST_VALUES]
    lengths = pc.list_value_length(vectors.read(first)).drop_null().unique()
    is_varied = 2 * len(first.unique()) > len(first) or lengths[0].as_py() > 2
    is_whole = _are_rare(where(text, ~matches(text, VECTOR)), text)
    return vectors if len(lengths) == 1 and is_varied and is_whole else TEXT


def _as_durations(name: str, text: pa.Array) -> TextFormat:
    """14:35:00 may be a time of day, unless the name or the other values say otherwise."""
    durations = TextFormat("duration")
    spans = to_numpy(durations.read(text).drop_null().view(pa.int64()), np.int64).view("m8[us]")
    is_clock = np.median(spans) >= _FIRST_HOUR_OF_THE_DAY and spans.max() < np.timedelta64(1, "D")
    if is_clock and not names.is_duration(name):
        return TEXT
    return durations if _are_rare(_misfits(durations, text), text) else TEXT


def _as_times(text: pa.Array) -> TextFormat | None:
    for type_ in TIME_TYPES:
        if _all_fit(TextFormat(type_), text):
            return TextFormat(type_)
    fitting = [format_ for format_ in _LOCAL_TIMES if _all_fit(format_, text)]
    if len(fitting) > 1:
        return TextFormat("unclear date", "|".join(format_.notation for format_ in fitting))
    return fitting[0] if fitting else None


def _are_codes(text: pa.Array) -> bool:
    return bool(matches(text, _DIGIT_CODE).any() or matches(text, _GROUPED_CODE).all())


def _as_numbers(text: pa.Array) -> TextFormat:
    currency = _one_word(text, _CURRENCY)
    if (not currency and matches(text, _LETTERED_CODE).all()) or _are_codes(text):
        return TEXT
    amounts = TextFormat("amount", unit=currency or _one_word(text, _UNIT))
    values = amounts.read(text)
    misfit, is_word = amounts.misfits(text, values), to_numpy(values.is_null(), bool)
    numbers = where(values, ~misfit).drop_null()
    is_few = len(numbers.unique()) <= FEW_VALUES
    if is_few and (misfit.any() or amounts.unit != currency):
        return TEXT  # 1, 2, 3 and "more" are categories, and so are 36 months and 60 months.
    if len(where(text, is_word).unique()) <= _MOST_WORDS_AMONG_NUMBERS:
        misfit = to_numpy(values, np.float64) == UNREADABLE
    if not _are_rare(where(text, misfit), text):
        return TEXT
    return TextFormat("number") if matches(text, r"^[-+\d.,eE ]+$").all() else amounts


def _one_word(text: pa.Array, pattern: str) -> str:
    """Return the word that the pattern finds beside the numbers, if it is always the same."""
    found = pc.extract_regex(text, pattern).drop_null()
    words = {word for part in found.flatten() for word in part.unique().to_pylist() if word}
    return words.pop() if len(words) == 1 and 2 * len(found) > len(text) else ""


class _Marks(NamedTuple):
    """What a column of numbers shows of its decimal mark."""

    shown: str  # none, one or both
    is_needed: bool  # whether some value depends on it

    @classmethod
    def of(cls, format_: TextFormat, text: pa.Array) -> _Marks:
        if format_.type not in ("number", "amount"):
            return cls("", False)
        bare = text if plain_numbers(text) is not None else format_.bare(text)
        marks = ".," if bare is not text else "."
        shown = "".join(mark for mark in marks if shows_mark(bare, mark).any())
        return cls(shown, bool(matches(bare, AMBIGUOUS).any()))

    def given_to(self, format_: TextFormat, stated: str, usual: str) -> TextFormat:
        """Return the format with the mark that is shown, or else stated, or else usual."""
        if format_.type not in ("whole", "number", "amount"):
            return format_
        mark = self.shown if len(self.shown) == 1 else stated or ("" if self.shown else usual)
        if self.is_needed and not mark:
            return replace(format_, type="unclear number", notation="")
        return replace(format_, notation=mark)


def csv_formats(
    columns: Mapping[str, pa.Array], hints: Known, decimal: str, has_commas: bool
) -> dict[str, TextFormat]:
    """Return each column's format, from some of its values in every file."""
    formats, marks = {}, {}
    for name, text in columns.items():
        filled = without_blanks(text)
        formats[name] = _csv_format(name, text, filled, hints)
        marks[name] = _Marks.of(formats[name], filled)
    shown = {one.shown for one in marks.values() if len(one.shown) == 1}
    usual = "".join(shown) if len(shown) == 1 else "." if has_commas and not shown else ""
    # A file from elsewhere may prove to have the other mark.
    known = {name: format_.notation for name, format_ in formats.items()}
    if any({marks[name].shown, mark} == {".", ","} for name, mark in known.items()):
        known = {}
    return {
        name: marks[name].given_to(format_, decimal or known.get(name, ""), usual)
        for name, format_ in formats.items()
    }


def _csv_format(name: str, text: pa.Array, filled: pa.Array, hints: Known) -> TextFormat:
    known = hints.format_of(name)
    if name in hints.compared and matches(filled, _LOCAL_DATE).any():
        # Compared as text, such dates would choose the wrong rows.
        is_known = known is not None and known.kind == "time" and _all_fit(known, filled)
        return (known if is_known else _as_times(filled)) or TEXT
    if known == TEXT:
        return TEXT
    found = _as_known(name, filled, known) if known else by_values(name, filled)
    if name in hints.ids or names.ends_like_id(name):
        return _as_id(name, text, replace(found, is_exact=False), hints)
    if found.type == "amount" and not known and (names.is_id(name) or names.is_code(name)):
        return TEXT
    return TEXT if found.type == "unclear date" and name not in hints.compared else found


def _as_known(name: str, text: pa.Array, known: TextFormat) -> TextFormat:
    """Return the model's format, unless the column now plainly holds something else."""
    if known.type == "whole" and not _all_fit(known, text):
        known = known.widened
    misfits = _misfits(known, text)
    if known.kind == "time" or known.type == "empty":
        return by_values(name, text) if len(misfits) else known
    is_other = 2 * len(misfits) > len(text) and len(misfits.unique()) > 1
    return by_values(name, text) if is_other else known


def _as_id(name: str, text: pa.Array, found: TextFormat, hints: Known) -> TextFormat:
    """An id is text, unless it prints back as it was written or the model has another type."""
    if (
        found.type in ("whole", "date", "time", "empty")
        and not found.misprints(text, found.read(text)).any()
    ):
        return replace(found, is_exact=True)
    known = hints.format_of(name) or TEXT
    if name not in hints.ids:  # It is only named like an id.
        return found if name in hints.used and found.kind == "number" else TEXT
    if known.type == "number":  # as pandas makes of ids that have gaps
        return known if plain_numbers(text) is not None and not _are_codes(text) else TEXT
    return found if known.kind == found.kind == "time" and not known.is_exact else TEXT


def check_formats(
    formats: Mapping[str, TextFormat], columns: Mapping[str, pa.Array], hints: Known, place: str
) -> None:
    """Refuse what `csv_formats` could only have guessed, and what the model cannot use."""
    for name, format_ in formats.items():
        text, known = without_blanks(columns[name]), hints.format_of(name)
        problem = f"In {place}, the column {name!r} has"
        if format_.type == "unclear number":
            value = where(text, matches(format_.bare(text), AMBIGUOUS))[0]
            raise InputError(
                f"{problem} {value}, which can be a fraction or thousands. Say which mark is the "
                "decimal one, with --set input.csv.decimal=point or --set input.csv.decimal=comma."
            )
        if name in hints.compared and format_.kind == "text" and matches(text, _LOCAL_DATE).any():
            raise InputError(
                f"{problem} dates such as {where(text, matches(text, _LOCAL_DATE))[0]}, and they "
                "do not all show whether the day or the month or the year comes first. So they "
                "cannot choose rows. Write them as 2025-03-31."
            )
        if known is None or name not in hints.used or known.kind in ("text", "time"):
            continue
        if format_.kind != known.kind or format_.unit not in ("", known.unit):
            raise InputError(
                f"{problem} values such as {_misfits(known, text)[0].as_py()[:40]!r}, and the "
                f"model needs {known.kind}s {f'in {known.unit}' if known.unit else 'there'}."
            )


def are_words(name: str, text: pa.Array) -> bool:
    """Return whether some values spell nothing else, so that no others need be seen."""
    return by_values(name, without_blanks(text)) == TEXT


def stored_text_format(name: str, text: pa.Array) -> TextFormat:
    """Return the format of a column that its writer stored as text. Codes and dates stay text."""
    filled = without_blanks(text)
    found = by_values(name, filled)
    if found.type == "whole":
        # Blanks explain why numbers are text. Otherwise few or equally long ones are codes.
        lengths = np.unique(to_numpy(pc.binary_length(filled), np.int64))
        is_code = len(filled.unique()) <= FEW_VALUES or (len(lengths) == 1 and lengths[0] >= 5)
        if matches(filled, _DIGIT_CODE).any() or (is_code and not matches(text, BLANK).any()):
            return TEXT
        return found
    if found.kind in ("text", "time") or found.type == "empty":
        return TEXT
    # Beside whole numbers such as 850, and with nothing to show the mark, 1.234 may be a thousand.
    is_doubtful = matches(filled, r"^\D*[1-9]\d\d?\D*$").any() and matches(filled, r"\d\.\d").any()
    return _Marks.of(found, filled).given_to(found, "", "" if is_doubtful else ".")
