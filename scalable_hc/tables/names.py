"""What a column's name hints at, word by word: `CustomerID` is an id, and `paid` is not.

A name decides nothing by itself. Each rule weighs it against the values.
"""

import re

# These say so as any word of a name, since many languages put them first.
_ID_ANYWHERE = {"id", "uuid", "guid", "identifiant", "identificador", "kimlik", "ид"}
_CODE_ANYWHERE = {"cod", "codigo", "código", "codice", "kod", "код"}
# These say so only as the last word: `key_presses` and `number_of_orders` are counts.
_ID_LAST = {"ids", "uid", "key", "pk", "identifier"}
_NUMBER_LAST = {"no", "nr", "number", "nummer"}
_CODE_LAST = {
    *("code", "nbr", "sku", "ean", "upc", "isbn", "iban", "ssn", "fips", "phone", "msisdn", "hash"),
    *("zip", "zip5", "zipcode", "postcode", "postalcode", "postal", "plz", "postleitzahl", "cep"),
}
_TIME_LAST = {"at", "day", "ms", "time"}
_TIME_ANYWHERE = {"date", "datetime", "dt", "epoch", "timestamp", "ts", "datum", "fecha"}
_DURATION_ANYWHERE = {"duration", "elapsed", "length", "spent", "sleep", "hours", "dauer", "durée"}

# Warehouses fold CustomerID to one case, and some languages mark no word boundary at all.
_HOLDERS = "account|acct|client|cliente|cust|customer|employee|household|kunden|member|patient"
_THINGS = "device|invoice|item|order|person|product|row|session|store|transaction|user|visitor"
_JOINED_ID = re.compile(
    f"({_HOLDERS}|{_THINGS})(id|key|no|nr|number)|id({_HOLDERS}|{_THINGS})"
    r"|.+nummer|.*[^\x00-\u024f]id|.*(编号|編號|番号|번호)"
)
_HOLDER_NUMBER = re.compile(f"({_HOLDERS}) ?(num|ref)")
# These can as well mean a count, as in `education-num`.
_NUMBER_OR_COUNT = {"num", "ref", "reference", "serial", "numero", "número", "numéro", "номер"}
_ROW_NUMBER = re.compile(r"index|idx|row|rownum|level_0|unnamed: \d+|__index_level_\d+__|_c0")

_LATITUDE = {"lat", "latitude", "latitud", "latitudine", "breite", "breitengrad", "широта", "纬度"}
_LONGITUDE = {
    *("lon", "lng", "long", "longitude", "longitud", "longitudine"),
    *("länge", "laenge", "längengrad", "laengengrad", "долгота", "经度"),
}


def words(name: str) -> list[str]:
    """Return a name's words in lower case. A name without any has one empty word."""
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    return re.findall(r"[^\W_]+", spaced.lower()) or [""]


def ends_like_id(name: str) -> bool:
    last = words(name)[-1]
    return last in _ID_ANYWHERE | _ID_LAST or bool(_JOINED_ID.fullmatch(last))


def is_id(name: str) -> bool:
    found = words(name)
    return (
        ends_like_id(name)
        or not _ID_ANYWHERE.isdisjoint(found)
        or bool(_HOLDER_NUMBER.fullmatch(" ".join(found)))
    )


def is_numbering(name: str) -> bool:
    """Return whether the name is like `InvoiceNo` or `cod_cliente`: a code that may be the id."""
    found = words(name)
    return found[-1] in _NUMBER_LAST or not _CODE_ANYWHERE.isdisjoint(found)


def is_code(name: str) -> bool:
    return is_numbering(name) or words(name)[-1] in _CODE_LAST


def ends_like_code(name: str) -> bool:
    """Return whether the last word is that of an id or a code, which is the strongest hint."""
    last_words = _NUMBER_LAST | _CODE_LAST | _CODE_ANYWHERE
    return ends_like_id(name) or words(name)[-1] in last_words


def may_be_id(name: str) -> bool:
    found = words(name)
    if found[0] == "num":  # `num_cliente` names one, and `num_orders` counts many
        return bool(re.fullmatch(_HOLDERS, found[-1]))
    return found[0] in _NUMBER_OR_COUNT or found[-1] in _NUMBER_OR_COUNT


def is_row_number(name: str) -> bool:
    return bool(_ROW_NUMBER.fullmatch(name.lower()))


def is_unnamed_first(name: str) -> bool:
    """A CSV file's first column without a name mostly holds pandas' index or R's row names."""
    return bool(re.fullmatch("column0+", name))


def is_time(name: str) -> bool:
    return words(name)[-1] in _TIME_LAST or is_date(name)


def is_date(name: str) -> bool:
    """Unlike `steps_per_day` or `wait_time`, such a name can hardly be a measure's."""
    return not _TIME_ANYWHERE.isdisjoint(words(name))


def is_duration(name: str) -> bool:
    return not _DURATION_ANYWHERE.isdisjoint(words(name))


def coordinate_pairs(names: list[str]) -> list[tuple[str, str]]:
    """Return each latitude with its longitude: two names that differ in that word alone."""

    def by_other_words(wanted: set[str]) -> dict[tuple[str, ...], str]:
        found = {}
        for name in names:
            # A number at the end is a word of its own here: lat1 goes with lon1.
            parts = words(re.sub(r"(\d+)$", r" \1", name))
            if not wanted.isdisjoint(parts):
                found[tuple(word for word in parts if word not in wanted)] = name
        return found

    latitudes, longitudes = by_other_words(_LATITUDE), by_other_words(_LONGITUDE)
    pairs = [(name, longitudes[rest]) for rest, name in latitudes.items() if rest in longitudes]
    return [(latitude, longitude) for latitude, longitude in pairs if latitude != longitude]
