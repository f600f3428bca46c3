"""What a column's name says about it, by its last word: `CustomerID` is an id, `paid` is not."""

import re

_ID_WORDS = {"id", "ids", "uuid", "guid", "uid", "key", "pk", "identifier"}
_CODE_WORDS = {
    *("code", "no", "nr", "nbr", "number", "sku", "ean", "upc", "isbn", "iban", "ssn", "fips"),
    *("zip", "zip5", "zipcode", "postcode", "postalcode", "plz", "phone", "msisdn", "hash"),
}
_TIME_WORDS = {"at", "date", "datetime", "day", "dt", "epoch", "ms", "time", "timestamp", "ts"}
# Warehouses fold CustomerID to one case, which hides the word boundary.
_FOLDED_ID = re.compile(
    "(account|client|cust|customer|device|employee|household|invoice|item|member|order|patient"
    "|person|product|row|session|store|transaction|user|visitor)(id|key|no|number)"
)
_ROW_NUMBER = re.compile(r"index|idx|row|rownum|level_0|unnamed: \d+|__index_level_\d+__|_c0")


def last_word(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    words = re.findall(r"[^\W_]+", spaced)
    return words[-1].lower() if words else ""


def is_id(name: str) -> bool:
    word = last_word(name)
    return word in _ID_WORDS or bool(_FOLDED_ID.fullmatch(word))


def is_code(name: str) -> bool:
    return last_word(name) in _CODE_WORDS


def is_row_number(name: str) -> bool:
    return bool(_ROW_NUMBER.fullmatch(name.lower()))


def is_time(name: str) -> bool:
    return last_word(name) in _TIME_WORDS
