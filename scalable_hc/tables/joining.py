"""Joins small batches, since each batch has a fixed cost in every later step."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

# A batch, after the words that say where it is from.
Located = tuple[str, pa.RecordBatch]


def join_small(batches: Iterable[Located], enough_rows: int) -> Iterator[Located]:
    """Yield the same rows, with neighbours of one schema joined until they are enough."""
    waiting: list[Located] = []
    n_rows = 0
    for where, batch in batches:
        if not batch.num_rows:
            continue
        if waiting and batch.schema != waiting[0][1].schema:
            yield _joined(waiting)
            waiting, n_rows = [], 0
        waiting.append((where, batch))
        n_rows += batch.num_rows
        if n_rows >= enough_rows:
            yield _joined(waiting)
            waiting, n_rows = [], 0
    if waiting:
        yield _joined(waiting)


def _joined(batches: list[Located]) -> Located:
    if len(batches) == 1:
        return batches[0]
    first, last = batches[0][0], batches[-1][0]
    where = first if first == last else f"a shard from {first} to {last}"
    return where, pa.concat_batches([batch for _, batch in batches])
