"""The words that set a segment's texts apart, in any script that has spaces between words."""

import unicodedata
from contextlib import suppress

import numpy as np

from scalable_hc.segments.node_rows import NodeRows
from scalable_hc.segments.row_stats import RowStats
from scalable_hc.segments.tree_top import TreeTop

_MOST_KEYWORDS = 8
_MOST_TEXTS = 10_000
_LONGEST_WORD = 40
# A keyword is at least this much more common in the segment than elsewhere.
_LEAST_LIFT = 1.5
# English stop words count less, but are not dropped: "top" and "up" are among them.
_WORTH_OF_FILLER = 0.25
# Persian and Indic words hold these two invisible characters.
_JOINERS = "\u200c\u200d"


class Keywords:
    """Counts which of the sample's texts use which word, and finds any node's keywords from it."""

    def __init__(self, tree_top: TreeTop, row_stats: RowStats, texts: list[str]) -> None:
        from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer

        self._ordered = NodeRows.of(tree_top, row_stats, np.arange(len(texts)), _MOST_TEXTS)
        plain = [unicodedata.normalize("NFC", texts[row].lower()) for row in self._ordered.rows]
        counter = CountVectorizer(token_pattern=_word_pattern(plain), lowercase=False, binary=True)
        self._words = np.empty(0, object)
        with suppress(ValueError):  # No text has a word.
            self._uses = counter.fit_transform(plain)  # sparse (texts, words)
            self._words = counter.get_feature_names_out()
            is_filler = np.array([word in ENGLISH_STOP_WORDS for word in self._words])
            self._worth = np.where(is_filler, _WORTH_OF_FILLER, 1.0)
            self._weight_of_word = self._ordered.weights @ self._uses

    def of(self, node: int) -> list[str]:
        """Return a node's keywords, the most telling first.

        A word scores by the share of the segment's texts that use it, times the log of how much
        more that is than elsewhere. So it works without a list of a language's common words.
        """
        span, all_weights = self._ordered.span(node), self._ordered.weights
        weights = all_weights[span]
        if not len(weights) or not len(self._words):
            return []
        uses = self._uses[span]
        words, place_of_use, n_texts = np.unique(
            uses.indices, return_inverse=True, return_counts=True
        )
        inside = np.bincount(place_of_use, np.repeat(weights, np.diff(uses.indptr)))
        share = inside / weights.sum()
        # One more text elsewhere is taken to use the word, which keeps the ratio finite.
        one_text = all_weights.mean()
        weight_elsewhere = all_weights.sum() - weights.sum()
        elsewhere = (self._weight_of_word[words] - inside + one_text) / (
            weight_elsewhere + one_text
        )

        # Words such as "my" and "the" are common everywhere, and the last factor holds them down.
        scores = share * np.log(share / elsewhere) * (1 - elsewhere) ** 4
        scores *= self._worth[words]
        is_telling = (share >= _LEAST_LIFT * elsewhere) & (n_texts >= min(2, len(weights)))
        ranked = np.argsort(-scores.round(12), kind="stable")
        return self._words[words[ranked[is_telling[ranked]][:_MOST_KEYWORDS]]].tolist()


def _word_pattern(texts: list[str]) -> str:
    r"""Return a pattern for a word of two or more characters that begins with a letter.

    Python's \w lacks combining marks, and so would tear apart words in Hindi or Tamil.
    """
    characters = sorted(set().union(*texts))
    marks = "".join(c for c in characters if unicodedata.category(c).startswith("M"))
    inner = rf"[\w{marks}{_JOINERS}]"
    rest = rf"(?:{inner}|['\u2019](?=\w)){{1,{_LONGEST_WORD - 1}}}"
    return rf"(?<!{inner})[^\W\d_]{rest}(?!{inner})"
