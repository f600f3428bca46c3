"""Where sampled rows lie on the map: the two main components, or the only two features."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from scalable_hc.segments.row_stats import RowStats

MAP_ROWS = 2_500
_POWER_STEPS = 8
_VALUES_TO_FIND_AXES = 1 << 20


class Axis(NamedTuple):
    """One direction of the map, with each row's place along it."""

    title: str
    values: np.ndarray
    knee: float = 0.0  # if not 0, values are skewed and best drawn as asinh(value / knee)


class View(NamedTuple):
    x: Axis
    y: Axis


def of_row_stats(row_stats: RowStats) -> View:
    """Return the view of the first rows of the kept sample."""
    encoder = row_stats.encoder
    if encoder.width > 2 or any(column.kind != "number" for column in encoder.features):
        names = [column.name for column in encoder.features]
        return of_block(row_stats.scaled.block[:, :MAP_ROWS], names, as_they_are=False)
    axes = []
    for column in encoder.features:
        values, scaling = column.raw(row_stats.sample.slice(0, MAP_ROWS))[0], column.scalings[0]
        present = (values >= scaling.low) & (values <= scaling.high)
        axes.append(Axis(column.name, np.where(present, values, scaling.median), scaling.knee))
    return _of_axes(axes)


def of_block(block: np.ndarray, names: list[str], as_they_are: bool = True) -> View:
    """Return the view of `block` (features, rows). Two features are the axes if `as_they_are`."""
    if len(block) == 1 or (len(block) == 2 and as_they_are):
        return _of_axes([Axis(name, values) for name, values in zip(names, block, strict=True)])
    centred = block - block.mean(axis=1, keepdims=True)
    # Subspace iteration: a full decomposition would be slow for thousands of features.
    some = np.ascontiguousarray(centred[:, :: 1 + centred.size // _VALUES_TO_FIND_AXES])
    basis = np.random.default_rng(0).normal(size=(len(block), min(len(block), 10)))
    for _ in range(_POWER_STEPS):
        basis = np.linalg.qr(some @ (some.T @ basis))[0]
    total_variance = np.einsum("ij,ij->", centred, centred)
    reduced = basis.T @ centred
    variances, turns = np.linalg.eigh(reduced @ reduced.T)
    axes = []
    for number, at in enumerate((-1, -2), 1):
        loadings = basis @ turns[:, at]
        loadings *= np.sign(loadings[np.abs(loadings).argmax()]) or 1
        share = max(variances[at], 0) / (total_variance or 1)
        title = f"Component {number}: {share:.0%} of variance"
        if len(names) == len(block):
            title += f", led by {names[loadings.argmax()]}"
        axes.append(Axis(title, loadings @ centred))
    return View(*axes)


def _of_axes(axes: list[Axis]) -> View:
    if len(axes) == 2:
        return View(*axes)
    # One feature: the rows are spread out at random, so that they can be seen.
    spread = np.random.default_rng(0).random(len(axes[0].values))
    return View(axes[0], Axis("", spread))
