"""A few words on a segment, from the features that set it apart from the whole table."""

import numpy as np

from scalable_hc.features.encoder import Encoder, Encoding
from scalable_hc.segments.profiles import Profiles
from scalable_hc.segments.tree_top import TreeTop

_MOST_PHRASES = 3
# In standard deviations of the scaled feature.
_NOTABLE, _STRONG = 0.3, 1.5


def describe(node: int, tree_top: TreeTop, profiles: Profiles, encoder: Encoder) -> str:
    if not tree_top.weights[node]:
        return "no rows"
    if node == tree_top.root:
        return "all rows"
    contrasts = profiles.contrasts[node]
    starts = np.array([span.start for span in encoder.spans.values()])
    strengths = np.maximum.reduceat(np.abs(contrasts), starts).round(9)
    phrases: list[str] = []
    for at in np.argsort(-strengths, kind="stable"):
        if strengths[at] < _NOTABLE or len(phrases) == _MOST_PHRASES:
            break
        if _is_borne_out(encoder.features[at], contrasts[starts[at]], node, profiles, encoder):
            column = encoder.features[at]
            phrases.append(
                _phrase(column, contrasts[encoder.spans[column.name]], node, profiles, encoder)
            )
    return ", ".join(phrases) or "close to the average"


def _is_borne_out(
    column: Encoding, contrast: float, node: int, profiles: Profiles, encoder: Encoder
) -> bool:
    """Scaling bends a skewed column, so "high" must also show in its own mean or median."""
    if column.kind != "number":
        return True
    at = encoder.place_of_number[column.name]
    gaps = [values[node, at] - values[-1, at] for values in (profiles.means, profiles.medians)]
    return any(gap * contrast > 0 for gap in gaps)


def _phrase(
    column: Encoding, contrasts: np.ndarray, node: int, profiles: Profiles, encoder: Encoder
) -> str:
    if column.kind == "text":
        # What a segment is says more than what it is not.
        at = contrasts.argmax() if contrasts.max() >= _NOTABLE else contrasts.argmin()
        share = profiles.text_shares[column.name][node, at]
        return _with_share(
            f"{column.name}: {shortened(column.categories[at])}", share, contrasts[at]
        )
    at = np.abs(contrasts).argmax()
    scaling = column.scalings[at]
    if column.transform == "0/1" and (scaling.origin, scaling.factor) == (0, 1):
        share = profiles.means[node, encoder.place_of_number[column.name]]
        return _with_share(column.name, share, contrasts[at])
    name = f"{column.name}[{at}]" if column.kind == "vector" else column.name
    degree = "very " if abs(contrasts[at]) >= _STRONG else ""
    return f"{degree}{'high' if contrasts[at] > 0 else 'low'} {name}"


def shortened(value: str, most: int = 60) -> str:
    return value if len(value) <= most else value[: most - 1] + "…"


def _with_share(name: str, share: float, contrast: float) -> str:
    if np.isnan(share):
        return f"{'often' if contrast > 0 else 'seldom'} {name}"
    if share < 1e-9:
        return f"no {name}"
    return f"{'' if contrast > 0 else 'less '}{name} ({share:.0%})"
