"""Segment colours, the same in every figure and distinct for colour-blind readers."""

from collections import Counter
from collections.abc import Iterable

# From the palettes of Okabe and Ito and of Paul Tol. No more than ten stay apart under every
# kind of colour blindness, so they repeat, and figures always show a segment's id as well.
PALETTE = (
    *("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9"),
    *("#D55E00", "#332288", "#EEDD55", "#661100", "#222222"),
)
UNCUT = "#8a929c"


def colours_of(ids: Iterable[int], settled: dict[int, str] | None = None) -> dict[int, str]:
    """Return a colour for each id, keeping those in `settled`.

    An id gets the colour of its last digit, which holds from week to week, unless another
    colour is less used.
    """
    ids = sorted(map(int, ids))
    colours = {i: settled[i] for i in ids if i in settled} if settled else {}
    used = Counter(colours.values())
    for segment in ids:
        if segment not in colours:
            own = segment % len(PALETTE)
            colours[segment] = min(PALETTE[own:] + PALETTE[:own], key=used.__getitem__)
            used[colours[segment]] += 1
    return colours
