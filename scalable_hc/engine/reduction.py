"""The tree in which the results of a pass are combined.

    item  0  1  2  3   4  5  6  7   8  9
          └──┴┬─┴──┘   └──┴┬─┴──┘   └┬─┘
           combine      combine   combine
              └────────────┼─────────┘
                        combine

The shape depends on the number of items alone. One branch is finished before the next is begun,
so only a few results of each level are alive at once.
"""

from collections.abc import Callable, Iterator
from itertools import islice

_BRANCHES = 4


def reduced[Result](
    results: Iterator[Result], count: int, combine: Callable[[list[Result]], Result]
) -> Result:
    """Return `count` results, one or more, combined into one."""
    groups = range(0, count, _BRANCHES)
    above = (combine(list(islice(results, _BRANCHES))) for _ in groups)
    return next(above) if len(groups) == 1 else reduced(above, len(groups), combine)
