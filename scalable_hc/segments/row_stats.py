"""What a run keeps of its rows, so that any cut can be described without the input."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from scalable_hc.arrays import to_arrow, to_strings
from scalable_hc.core.micro.sample import Sample
from scalable_hc.core.model import Model
from scalable_hc.features.encoder import Encoder

_FEWEST_KEPT_ROWS, _MOST_KEPT_ROWS = 4_096, 50_000
_KEPT_VALUES = 2 << 20


class SampledRows(NamedTuple):
    """A uniform sample of a table, of which `RowStats` keeps a part."""

    values: pa.Table
    weights: np.ndarray
    ids: pa.Table
    texts: pa.Table | None


@dataclass(frozen=True, eq=False)
class RowStats:
    """Sums over all rows, and the *kept sample*, of which any first rows are a sample too."""

    encoder: Encoder
    column_sums: np.ndarray  # (leaves, encoder.numbers, 4), as `ColumnSums` gives them
    sample: pa.Table  # the encoder's columns and no id, in random order
    sample_weights: np.ndarray
    sample_leaves: np.ndarray
    sample_ids: pa.Table | None = None  # format 1 kept none
    sample_texts: pa.Table | None = None  # the columns of features.text, if there are any

    @classmethod
    def keep(cls, model: Model, column_sums: np.ndarray, sampled: SampledRows, seed: int) -> Self:
        encoder = model.table_encoder
        width = encoder.width + len(encoder.columns) // 4
        size = np.clip(_KEPT_VALUES // width, _FEWEST_KEPT_ROWS, _MOST_KEPT_ROWS)
        rows = np.random.default_rng(seed).permutation(sampled.values.num_rows)[:size]
        chosen = to_arrow(rows)
        kept = sampled.values.select([column.name for column in encoder.columns]).take(chosen)
        centres = model.leaves.centres.assign(encoder.unscaled(kept).features).centres
        return cls(
            encoder=encoder,
            column_sums=column_sums,
            sample=kept,
            sample_weights=sampled.weights[rows],
            sample_leaves=model.leaves.leaf_of_centre[centres],
            sample_ids=sampled.ids.take(chosen),
            sample_texts=None if sampled.texts is None else sampled.texts.take(chosen),
        )

    @property
    def text_names(self) -> list[str]:
        return [] if self.sample_texts is None else self.sample_texts.column_names

    @cached_property
    def joined_texts(self) -> list[str] | None:
        """The text of each row of the kept sample, if the run has `features.text`."""
        return None if self.sample_texts is None else one_text_each(self.sample_texts.columns)

    @cached_property
    def scaled(self) -> Sample:
        """The kept sample's features, as the model sees them."""
        return Sample(self.encoder.encode(self.sample).block, self.sample_weights)


def one_text_each(text_columns: list[pa.ChunkedArray]) -> list[str]:
    """Return each row's texts as one, which is empty if it has none."""
    columns = [to_strings(column) for column in text_columns]
    return ["\n".join(filter(None, parts)).strip() for parts in zip(*columns, strict=True)]
