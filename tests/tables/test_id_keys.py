from datetime import datetime
from itertools import combinations

import pyarrow as pa

from scalable_hc.tables.ids import keys_of

TIMES = [datetime(2025, 1, 10, 10, 20, 30, micro) for micro in (0, 500_000, 50_000, 123_000)]
SPELLINGS = [
    pa.array(TIMES),
    pa.array(TIMES, pa.timestamp("ms")),
    pa.array(TIMES, pa.timestamp("ns", "UTC")),
    pa.array(TIMES, pa.timestamp("us", "Europe/Berlin")),
    pa.array(f"2025-01-10 10:20:30{end}" for end in ("", ".5", ".050Z", ".123000")),
]


def keys(ids, other):
    return keys_of([ids], pa.schema({"id": ids.type}), pa.schema({"id": other.type})).to_pylist()


def test_a_time_is_the_same_id_in_any_unit_and_zone_and_as_text():
    for one, other in combinations(SPELLINGS, 2):
        assert keys(one, other) == keys(other, one)
        assert len(set(keys(one, other))) == len(TIMES)
