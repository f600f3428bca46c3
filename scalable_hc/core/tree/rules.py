"""How far a merged cluster is from a third one, given how far its two parts were."""

from scalable_hc.native.compiling import inlined

MEAN, LARGEST, SMALLEST, WARD, CENTROID = range(5)
RULES = {"mean": MEAN, "largest": LARGEST, "smallest": SMALLEST, "ward": WARD, "centroid": CENTROID}


@inlined
def combined(rule: int, to_kept: float, to_gone: float, pull: float) -> float:
    """Return the mean, largest or smallest of two distances. `pull` is the second one's share."""
    if rule == MEAN:
        # Rounding must not bring the merged cluster nearer than both of its parts.
        return max(to_kept + pull * (to_gone - to_kept), min(to_kept, to_gone))
    return max(to_kept, to_gone) if rule == LARGEST else min(to_kept, to_gone)


@inlined
def sq_distance_to_mean(to_kept: float, to_gone: float, between: float, pull: float) -> float:
    """Return the squared distance to the point `pull` of the way from one mean to the other.

    This is Stewart's theorem, and all three distances are squared.
    """
    return max(0.0, (1 - pull) * to_kept + pull * to_gone - pull * (1 - pull) * between)


@inlined
def sq_ward_height(
    to_kept: float, to_gone: float, between: float, weights: tuple[float, float, float]
) -> float:
    """Return the squared Ward height to the merged cluster, from the three squared heights.

    `weights` are those of the kept, the gone and the third cluster (Lance and Williams, 1967).
    """
    kept, gone, third = weights
    total = kept + gone + third
    height = (kept + third) / total * to_kept + (gone + third) / total * to_gone
    return max(height - third / total * between, min(to_kept, to_gone))
