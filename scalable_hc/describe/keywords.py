"""The words that set a segment's texts apart. Without spaces, n-grams stand in for words."""

import re
import unicodedata
from collections import Counter
from itertools import chain

import numpy as np

from scalable_hc.describe.kept_sample import NodeRows, RowStats
from scalable_hc.describe.tree_top import TreeTop

_MOST_KEYWORDS = 8
_MOST_TEXTS = 10_000
# A keyword is at least this much more common in the segment than elsewhere.
_LEAST_LIFT = 1.5
# Filler counts less, and never pads a list. But it may lead one, as "up" does in "top up".
_WORTH_OF_FILLER, _PLACES_OPEN_TO_FILLER = 0.5, 2
# A word that is this much more common in the segment is its own, however it is spread.
_LIFT_OF_OWN_WORD = 10
# These two are for `_is_spread_evenly`.
_TEXTS_IN_GROUP, _CLUMPING_OF_TOPICAL_WORD = 50, 4

_LONGEST_WORD = 40
# Persian and Indic words hold these two invisible characters.
_JOINERS = "\u200c\u200d"
_APOSTROPHES = "'\u2019"

# Thai, Lao, Myanmar, Khmer, the Japanese kana, and the Chinese characters.
_UNSPACED = re.compile(
    "[\u0e01-\u0eff\u1000-\u109f\u1780-\u17d3\u3005\u3041-\u30fa\u30fc"
    "\u3400-\u9fff\U00020000-\U0003ffff]+"
)
_GRAM_LENGTHS, _MOST_UNSPACED_CHARACTERS = range(2, 7), 150
# An n-gram is only a piece of a longer one that is in this share of its texts.
_SHARE_OF_WHOLE = 0.8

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


class Keywords:
    """Counts which of the sample's texts use which word, and finds any node's keywords from it.

    A *use* is one word in one text, however often it stands there. Uses are in the order of the
    texts, so those of a node lie side by side too.
    """

    def __init__(self, tree_top: TreeTop, row_stats: RowStats, texts: list[str]) -> None:
        self._ordered = NodeRows(tree_top, row_stats, np.arange(len(texts)), _MOST_TEXTS)
        by_text = words_of([texts[row] for row in self._ordered.rows])
        self._words = sorted(set().union(*by_text))
        number_of = {word: number for number, word in enumerate(self._words)}
        n_uses = [len(words) for words in by_text]

        self._first_use = np.cumsum([0, *n_uses])  # by text
        self._word_of_use = np.array([number_of[w] for words in by_text for w in words], np.int64)
        self._weight_of_use = np.repeat(self._ordered.weights, n_uses)
        self._weight_of_word = np.bincount(self._word_of_use, self._weight_of_use)

        # The groups are the segments of a cut that has enough texts in each to count words in.
        leaves = row_stats.sample_leaves[self._ordered.rows]
        k = max(tree_top.model.finest.k, len(leaves) // _TEXTS_IN_GROUP)
        groups = tree_top.segment_of_branch(k)[tree_top.branch_of_leaf[leaves]]
        self._is_english_filler = np.array([is_english_filler(word) for word in self._words], bool)
        self._is_spread = _is_spread_evenly(self._word_of_use, np.repeat(groups, n_uses), groups)

    def of(self, node: int) -> list[str]:
        """Return a node's keywords, the most telling first, with one form of each word."""
        keywords: list[str] = []
        for number in self._ranked(node).tolist():
            word = self._words[number]
            if not any(are_forms_of_one_word(word, earlier) for earlier in keywords):
                keywords.append(word)
            if len(keywords) == _MOST_KEYWORDS:
                break
        return keywords

    def _ranked(self, node: int) -> np.ndarray:
        """Return the numbers of the words that set a node apart, the best first.

        A word scores by the share of the node's texts that use it, times the log of how much more
        that is than elsewhere.
        """
        span, all_weights = self._ordered.span(node), self._ordered.weights
        weights = all_weights[span]
        uses = slice(self._first_use[span.start], self._first_use[span.stop])
        words, place_of_use, n_texts = np.unique(
            self._word_of_use[uses], return_inverse=True, return_counts=True
        )
        inside = np.bincount(place_of_use, self._weight_of_use[uses])
        share = inside / weights.sum()
        # One more text elsewhere is taken to use the word, which keeps the ratio finite.
        one_text = all_weights.mean()
        weight_elsewhere = all_weights.sum() - weights.sum() + one_text
        elsewhere = (self._weight_of_word[words] - inside + one_text) / weight_elsewhere

        # The last factor holds down words that are common in the rest of the table too.
        scores = share * np.log(share / elsewhere) * (1 - elsewhere) ** 4
        is_filler = self._is_spread[words] & (share < _LIFT_OF_OWN_WORD * elsewhere)
        is_filler |= self._is_english_filler[words]
        scores[is_filler] *= _WORTH_OF_FILLER

        is_telling = (share >= _LEAST_LIFT * elsewhere) & (n_texts >= min(2, len(weights)))
        best_first = np.argsort(-scores.round(12), kind="stable")
        ranked = best_first[is_telling[best_first]]
        is_padding = is_filler[ranked] & (np.arange(len(ranked)) >= _PLACES_OPEN_TO_FILLER)
        return words[ranked[~is_padding]]


def _is_spread_evenly(
    word_of_use: np.ndarray, group_of_use: np.ndarray, group_of_text: np.ndarray
) -> np.ndarray:
    """Return, by word, whether it turns up among all kinds of text, as filler does in any language.

    Where a text uses a word, some share of the other texts in its group use it too. For a word of
    a topic, that share is many times the word's share of the whole table.
    """
    group_sizes = np.bincount(group_of_text)
    n_groups = len(group_sizes)
    pairs, n_uses = np.unique(word_of_use * n_groups + group_of_use, return_counts=True)
    word_of_pair, group_of_pair = np.divmod(pairs, n_groups)
    n_others = group_sizes[group_of_pair] - 1
    # A text that is alone in its group speaks for its words.
    share_of_others = np.where(n_others, (n_uses - 1) / n_others.clip(1), 1)

    n_texts = np.bincount(word_of_pair, n_uses)
    in_group = np.bincount(word_of_pair, n_uses * share_of_others) / n_texts
    in_table = n_texts / len(group_of_text)
    # A word that a third of all texts use cannot be four times as common anywhere, hence the root.
    return in_group < np.minimum(_CLUMPING_OF_TOPICAL_WORD * in_table, np.sqrt(in_table))


def words_of(texts: list[str]) -> list[set[str]]:
    """Return each text's words in lower case: two or more characters, the first a letter."""
    plain = [unicodedata.normalize("NFC", text.lower()) for text in texts]
    # Python's \w lacks combining marks, and so would tear apart words in Hindi or Tamil.
    characters = sorted(set().union(*plain))
    marks = "".join(c for c in characters if unicodedata.category(c).startswith("M"))
    inner = rf"[\w{marks}{_JOINERS}]"
    rest = rf"(?:{inner}|[{_APOSTROPHES}](?=\w)){{1,{_LONGEST_WORD - 1}}}"
    word = re.compile(rf"(?<!{inner})[^\W\d_]{rest}(?!{inner})")
    if not _UNSPACED.search("".join(characters)):
        return [set(word.findall(text)) for text in plain]
    pairs = zip(plain, _grams_of(plain), strict=True)
    return [grams.union(word.findall(_UNSPACED.sub(" ", text))) for text, grams in pairs]


def _grams_of(texts: list[str]) -> list[set[str]]:
    """Return the character n-grams of each text's start that are likely to be whole words."""
    stretches = (" ".join(_UNSPACED.findall(text))[:_MOST_UNSPACED_CHARACTERS] for text in texts)
    by_text = [set().union(*map(_all_grams, some.split())) for some in stretches]
    n_texts = Counter(chain.from_iterable(by_text))
    repeated = {gram for gram, count in n_texts.items() if count > 1}
    pieces = {
        piece
        for gram in repeated
        for piece in (gram[1:], gram[:-1])
        if n_texts[gram] >= _SHARE_OF_WHOLE * n_texts[piece]
    }
    # No word begins with a combining mark.
    words = {gram for gram in repeated - pieces if gram[0].isalpha()}
    return [grams & words for grams in by_text]


def _all_grams(text: str) -> list[str]:
    return [text[at : at + n] for n in _GRAM_LENGTHS for at in range(len(text) - n + 1)]


def is_english_filler(word: str) -> bool:
    """Return whether the word is one such as "the" or "didn't", which says nothing of a topic."""
    stem = _CONTRACTION.sub("", word)
    # What "I'm", "can't" and "won't" leave is no word.
    return stem in _FILLER or (stem != word and stem in ("i", "ca", "wo"))


def are_forms_of_one_word(first: str, second: str) -> bool:
    """Return whether two words differ only in short endings, as "charged" and "charging" do.

    That needs no dictionary, and holds in most languages that inflect at the end of a word.
    Two n-grams are forms of one word if they overlap.
    """
    if _UNSPACED.match(first) and _UNSPACED.match(second):
        return _runs_into(first, second) or _runs_into(second, first)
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


def _runs_into(first: str, second: str) -> bool:
    return second in first or any(second.startswith(first[at:]) for at in range(len(first)))
