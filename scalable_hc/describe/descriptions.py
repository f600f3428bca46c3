"""A few words on what sets each segment apart from the table."""

from collections import defaultdict
from functools import cache

import numpy as np

from scalable_hc.columns.encoder import Encoding
from scalable_hc.describe.kept_sample import RowStats
from scalable_hc.describe.keywords import Keywords
from scalable_hc.describe.profiles import Profiles
from scalable_hc.describe.tree_top import TreeTop
from scalable_hc.wording import amount, percent, shortened

_MOST_PHRASES = 3
_KEYWORDS_IN_PHRASE = 5
_MOST_ADDED_FIGURES = 3
# In standard deviations of the scaled feature.
_NOTABLE, _STRONG = 0.3, 1.5
_NOTABLE_SHARE_GAP = 0.1
_AVERAGE = "close to the average"


class Describer:
    """Words the segments of any cut. A node comes again in many cuts, and is worked out once."""

    def __init__(self, tree_top: TreeTop, row_stats: RowStats, profiles: Profiles) -> None:
        self._tree_top, self._profiles, self._encoder = tree_top, profiles, row_stats.encoder
        self._group_of_alike, texts = row_stats.group_of_alike, row_stats.joined_texts
        self._keywords = None if texts is None else cache(Keywords(tree_top, row_stats, texts).of)
        self._alone = cache(self._by_itself)

    def keywords(self, node: int) -> list[str]:
        return self._keywords(node) if self._keywords else []

    def descriptions(self, nodes: list[int]) -> dict[int, str]:
        """Describe the nodes of one cut. Those with the same words get a figure that differs."""
        found = {node: self._alone(node) for node in nodes}
        for _ in range(_MOST_ADDED_FIGURES):
            nodes_by_words = defaultdict(list)
            for node in nodes:
                if self._tree_top.weights[node]:
                    nodes_by_words[found[node]].append(node)
            for twins in (group for group in nodes_by_words.values() if len(group) > 1):
                for node, figure in self._differing_figures(twins).items():
                    found[node] += f", {figure}"
        return found

    def of_candidates(self, nodes: list[int], nearest_segments: list[int]) -> dict[int, str]:
        """Describe new groups. One that is like the whole table is told from its segment."""
        found = self.descriptions(nodes)
        for node, nearest in zip(nodes, nearest_segments, strict=True):
            if self._alone(node) == _AVERAGE:
                figures = self._differing_figures([node, nearest])
                both = f", with {figures[node]} against {figures[nearest]}" if figures else ""
                found[node] = f"apart from the nearest segment{both}"
        return found

    def _by_itself(self, node: int) -> str:
        if not self._tree_top.weights[node]:
            return "no rows"
        if node == self._tree_top.root:
            return "all rows"
        features, strengths = self._encoder.features, self._profiles.strengths[node]
        phrases: dict[tuple[str, ...], str] = {}  # at most one for columns that say the same
        for at in np.argsort(-strengths, kind="stable"):
            # Where all that there is to say is faint, it is still said of a vector.
            is_notable = strengths[at] >= _NOTABLE or (
                features[at].kind == "vector" and not phrases
            )
            if not is_notable or len(phrases) == _MOST_PHRASES:
                break
            phrase = self._phrase(features[at], node, strengths[at])
            if phrase and phrase not in phrases.values():
                phrases.setdefault(self._group_of_alike[features[at].name], phrase)
        return ", ".join(phrases.values()) or _AVERAGE

    def _phrase(self, column: Encoding, node: int, strength: float) -> str | None:
        """Return what the column says of the node, if the column's own figures bear that out."""
        name = shortened(column.name)
        if column.missing_flag and (phrase := self._gap_phrase(column, node)):
            return phrase
        if column.kind == "text":
            return self._text_phrase(column, node)
        if column.kind == "vector":
            keywords = self.keywords(node)[:_KEYWORDS_IN_PHRASE]
            if keywords:
                return ", ".join(keywords)
            return f"apart in {name}, by {strength:.3f} standard deviations"

        profiles, at = self._profiles, self._encoder.place_of_number[column.name]
        contrast = profiles.contrasts[node, self._encoder.spans[column.name].start]
        sign, strength = np.sign(contrast), abs(contrast).round(9)
        if strength < _NOTABLE:  # The column is here for its flag, or another of its axes.
            return None
        mean, usual_mean = profiles.means[[node, -1], at]
        median, usual_median = profiles.medians[[node, -1], at]
        if _is_flag(column):
            return _with_share(name, mean, usual_mean) if sign * (mean - usual_mean) > 0 else None
        level = ("very " if strength >= _STRONG else "") + ("high" if sign > 0 else "low")
        if sign * (mean - usual_mean) > 0:
            return f"{level} {name}"
        # A few large values can pull the table's mean above that of a segment of high ones.
        if sign * (median - usual_median) > 0:
            return f"median {name} {amount(median)} vs {amount(usual_median)}"
        return None

    def _gap_phrase(self, column: Encoding, node: int) -> str | None:
        """Say that the node lacks the column, or has it, unless its values say more."""
        profiles, name = self._profiles, shortened(column.name)
        if column.ordered:
            share, usual = profiles.text_shares[column.name][[node, -1], -2:].sum(axis=1)
        else:
            missing = profiles.missing[[node, -1], self._encoder.place_of_number[column.name]]
            share, usual = missing / self._tree_top.rows[[node, -1]]
        of_values, *_, of_flag = np.abs(profiles.contrasts[node, self._encoder.spans[column.name]])
        if share == 1:
            return f"no {name}"
        if share > usual and (share > 0.5 or of_flag > of_values):
            return f"no {name} ({percent(share)} vs {percent(usual)})"
        if share < usual and of_values < _NOTABLE:
            return f"has {name} ({percent(1 - share)} vs {percent(1 - usual)})"
        return None

    def _text_phrase(self, column: Encoding, node: int) -> str | None:
        shares, usual = self._profiles.text_shares[column.name][
            [node, -1], : len(column.categories)
        ]
        gaps = np.nan_to_num(shares - usual)
        # What a segment is says more than what it is not.
        at = gaps.argmax() if gaps.max() >= -gaps.min() / 2 else gaps.argmin()
        if abs(gaps[at]) < _NOTABLE_SHARE_GAP:
            return None
        return _with_share(_value_name(column, at), shares[at], usual[at])

    def _differing_figures(self, twins: list[int]) -> dict[int, str]:
        """Return each node's figure for the feature in which they differ most, if there is one."""
        profiles, encoder = self._profiles, self._encoder
        ranges = np.ptp(profiles.contrasts[twins], axis=0)
        widest = ranges.argmax()
        column = next(c for c in encoder.features if widest < encoder.spans[c.name].stop)
        if column.kind == "vector":
            further = {node: self.keywords(node)[_KEYWORDS_IN_PHRASE:] for node in twins}
            words = {node: ", ".join(keywords) for node, keywords in further.items() if keywords}
            return words if len(set(words.values())) > 1 else {}
        if column.kind == "text":
            shares = np.nan_to_num(profiles.text_shares[column.name][twins, :-2])
            by_value = (
                np.ptp(shares, axis=0) if column.ordered else ranges[encoder.spans[column.name]]
            )
            at = by_value.argmax()
            figures = [f"{_value_name(column, at)} ({percent(share)})" for share in shares[:, at]]
        else:
            means = profiles.means[twins, encoder.place_of_number[column.name]]
            figures = [f"mean {shortened(column.name)} {mean}" for mean in _told_apart(means)]
        return dict(zip(twins, figures, strict=True)) if len(set(figures)) > 1 else {}


def _is_flag(column: Encoding) -> bool:
    scaling = column.scalings[0]
    return column.transform.startswith("0/1") and (scaling.origin, scaling.factor) == (0, 1)


def _value_name(column: Encoding, at: int | np.integer) -> str:
    return f"{shortened(column.name)}: {shortened(column.categories[at])}"


def _with_share(name: str, share: float, usual: float) -> str:
    """Return the name with the segment's share, and after "vs" the table's."""
    lead = "" if share > usual else "less " if share > 1e-12 else "no "
    return f"{lead}{name} ({percent(max(share, 0))} vs {percent(usual)})"


def _told_apart(values: np.ndarray) -> list[str]:
    """Return numbers with as few digits as keep the different ones different."""
    for digits in range(3, 13):
        shown = ["missing" if np.isnan(value) else amount(value, digits) for value in values]
        if len(set(shown)) == len(np.unique(values)):
            break
    return shown
