"""The words of texts, in any script that has spaces between words."""

import re
import unicodedata

_LONGEST_WORD = 40
# Persian and Indic words hold these two invisible characters.
_JOINERS = "\u200c\u200d"
_APOSTROPHES = "'\u2019"

_SHORTEST_STEM, _LONGEST_ENDING = 3, 3

_ENGLISH_FILLER = """
    the an this that these those some any each every all both other another such same own
    me my mine myself we us our you your yours he him his she her it its itself they them their
    something anything nothing someone anyone somebody one who whom whose what which there here
    am is are was were be been being do does did done doing have has had having get gets got getting
    can cannot could may might must shall should will would want need like let
    dont doesnt didnt isnt wasnt arent cant wont hasnt havent im ive
    about above after against along among around as at before below between by down during for from
    in into of off on onto out over per since through to under until up upon via with within without
    and but or nor so if then than because while although though whether when where why how
    no not yes also just only very too still yet already again ever even now more most much many
    please thanks thank hello hi
"""
_FILLER = frozenset(_ENGLISH_FILLER.split())
_CONTRACTION = re.compile(rf"n[{_APOSTROPHES}]t$|[{_APOSTROPHES}](?:m|s|d|ll|re|ve)$")


def words_of(texts: list[str]) -> list[set[str]]:
    """Return each text's words in lower case: two or more characters, the first a letter."""
    plain = [unicodedata.normalize("NFC", text.lower()) for text in texts]
    # Python's \w lacks combining marks, and so would tear apart words in Hindi or Tamil.
    characters = sorted(set().union(*plain))
    marks = "".join(c for c in characters if unicodedata.category(c).startswith("M"))
    inner = rf"[\w{marks}{_JOINERS}]"
    rest = rf"(?:{inner}|[{_APOSTROPHES}](?=\w)){{1,{_LONGEST_WORD - 1}}}"
    word = re.compile(rf"(?<!{inner})[^\W\d_]{rest}(?!{inner})")
    return [set(word.findall(text)) for text in plain]


def is_english_filler(word: str) -> bool:
    """Return whether the word is one such as "the" or "didn't", which says nothing of a topic."""
    stem = _CONTRACTION.sub("", word)
    # What "I'm", "can't" and "won't" leave is no word.
    return stem in _FILLER or (stem != word and stem in ("i", "ca", "wo"))


def are_forms_of_one_word(first: str, second: str) -> bool:
    """Return whether two words differ only in short endings, as "charged" and "charging" do.

    That needs no dictionary, and holds in most languages that inflect at the end of a word.
    """
    first, second = (re.sub(f"[{_APOSTROPHES}]", "", word) for word in (first, second))
    shorter, longer = sorted((first, second), key=len)
    # Up to two letters of the shorter word can be an ending too, unless too little would be left.
    stems = [
        shorter,
        *(stem for stem in (shorter[:-1], shorter[:-2]) if len(stem) > _SHORTEST_STEM),
    ]
    stem = next((stem for stem in stems if longer.startswith(stem)), "")
    if len(stem) < _SHORTEST_STEM:
        return False
    if any(map(str.isdigit, longer.removeprefix(stem))):  # "win10" is not "win11".
        return False
    # A stem's last letter may be doubled, as in "shipping".
    ending = longer.removeprefix(stem).removeprefix(stem[-1])
    return len(ending) <= _LONGEST_ENDING
