"""Grows groups of leaves that are a little too light, at the cost of their nearest neighbours."""

import numpy as np

from scalable_hc.core.leaves import Leaves

# A group that had only just enough would fall short with the next few rows.
_MARGIN = 1.04


def grown(leaves: Leaves, group: np.ndarray, least: float, region: np.ndarray) -> np.ndarray | None:
    """Return each leaf's group once none weighs less than `least`; None if that fails.

    A light group takes the leaves that add least to the squared error, from groups that can spare
    them. It takes none from another `region`.
    """
    group = group.copy()
    weights, means = np.bincount(group, leaves.weights), leaves.means(group)
    target = least * _MARGIN
    for light in np.flatnonzero(weights < least):
        to_own = ((leaves.centroids - means[group]) ** 2).sum(axis=1)
        to_light = ((leaves.centroids - means[light]) ** 2).sum(axis=1)
        own_region = region[np.argmax(group == light)]
        offered = np.flatnonzero((group != light) & (region == own_region))
        cheapest_first = offered[np.argsort((to_light - to_own)[offered])]
        for leaf in cheapest_first:
            donor, weight = group[leaf], leaves.weights[leaf]
            if weights[donor] - weight >= target:
                group[leaf] = light
                weights[donor] -= weight
                weights[light] += weight
            if weights[light] >= target:
                break
    return group if weights.min() >= least else None
