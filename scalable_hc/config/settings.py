"""Every setting with its default, parsed once into frozen models. docs/commands.md lists them."""

from datetime import date
from typing import Annotated, Any, Literal, Self, TypedDict

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    InstanceOf,
    PlainSerializer,
    model_validator,
)

from scalable_hc import limits
from scalable_hc.cluster import options
from scalable_hc.config import values

_USUAL_DRIFT = 0.25

_ANY_CASE = BeforeValidator(values.lower_case)
_OR_NO_KEYS = BeforeValidator(values.or_no_keys)

Whole = Annotated[int, BeforeValidator(values.not_a_flag)]
Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(values.not_a_flag)]
Count = Annotated[Whole, Field(ge=1)]
Limit = Annotated[Number, Field(ge=0)]
Share = Annotated[Number, Field(ge=0, le=1)]
Name = Annotated[str, BeforeValidator(values.text)]
Location = Annotated[str, BeforeValidator(values.path)]
InputLocation = Annotated[str, BeforeValidator(values.input_path)]

# A list, or one item that stands for a list of one. Repeats count once.
type Several[T] = Annotated[
    tuple[T, ...], BeforeValidator(values.listed), AfterValidator(values.without_repeats)
]
type ByColumn[T] = Annotated[dict[Name, T], _OR_NO_KEYS]
type AutoOr[T] = Annotated[Literal["auto"] | T, _ANY_CASE]

AutoNames = Annotated[Literal["auto"] | Several[Name], BeforeValidator(values.auto_or_names)]
Scale = Annotated[Literal["auto", "standard", "centred", "none"], _ANY_CASE]
Importance = Annotated[Limit, Field(le=10**6)]
Order = Annotated[tuple[Number | str, ...], Field(min_length=2)]
ColumnType = Annotated[Literal["category", "number"] | Order, BeforeValidator(values.type_or_order)]
MicroClusters = Annotated[Count, Field(le=limits.MICRO_CLUSTERS)]
Segments = Annotated[Count, Field(le=limits.SEGMENTS)]
Levels = Annotated[Several[Segments], Field(min_length=1, max_length=limits.LEVELS)]
K = Annotated[
    Literal["auto"] | Levels | InstanceOf[options.KRange],
    BeforeValidator(values.k_as_typed),
    PlainSerializer(lambda k: str(k) if isinstance(k, options.KRange) else k),
]


def _one_of(names: tuple[str, ...]) -> BeforeValidator:
    """Accept the names, and their aliases, that the estimator accepts."""
    return BeforeValidator(lambda value: options.choice(value, names))


class Section(BaseModel):
    """A group of settings that refuses unknown keys and cannot be changed."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    _empty_means_defaults = model_validator(mode="before")(values.or_no_keys)


class CsvOptions(TypedDict, total=False):
    """Like the section around it, it refuses unknown keys."""

    delimiter: Name
    decimal: Name
    encoding: Name
    skip: Several[Whole]


class InputConfig(Section):
    """Which table to read, and which of its rows."""

    path: Annotated[Several[InputLocation], Field(min_length=1)]
    id: AutoNames = "auto"
    filter: Annotated[tuple[tuple[Name, str, Any], ...], BeforeValidator(values.conditions)] = ()
    weight: Name | None = None
    require: Name | None = None
    version: Whole | None = None
    latest: Name | None = None
    as_of: Annotated[date, BeforeValidator(values.day)] | None = None
    csv: Annotated[CsvOptions, _OR_NO_KEYS, AfterValidator(values.csv_options)] = {}


class FeaturesConfig(Section):
    """Which columns to cluster on, and how they become numbers."""

    columns: AutoNames = "auto"
    include: Several[Name] = ()
    exclude: Several[Name] = ()
    scale: Scale | dict[Name, Scale] = "auto"
    importance: Annotated[Literal["outcome"], _ANY_CASE] | ByColumn[Importance] = {}
    balance: bool = False
    describe: Several[Name] = ()
    outcome: Several[Name] = ()
    text: AutoNames = "auto"
    missing: Annotated[Literal["auto", "median", "error"], _ANY_CASE] = "auto"
    missing_values: ByColumn[Several[Number | str]] = {}
    types: ByColumn[ColumnType] = {}


class MicroConfig(Section):
    """How many leaves the tree has, and how many rows they are fitted on."""

    clusters: Annotated[Literal["auto", "rows"] | MicroClusters, _ANY_CASE] = "auto"
    sample: AutoOr[Count] = "auto"


class TreeConfig(Section):
    """How leaves are merged."""

    linkage: Annotated[str, _one_of(options.LINKAGES)] = "ward"
    metric: Annotated[str, _one_of(options.METRICS)] = "euclidean"
    neighbors: Annotated[Count, Field(le=limits.NEIGHBORS)] | None = None
    search: Annotated[str, _one_of(options.SEARCHES)] = "auto"
    gini_threshold: Share = options.USUAL_GINI_THRESHOLD
    smoothing: AutoOr[Annotated[Whole, Field(ge=0, le=limits.SMOOTHING)]] = "auto"


class CutConfig(Section):
    """Where the tree is cut. `k` is "auto", a `KRange`, or a tuple with a number for each level."""

    k: K = "auto"
    height: Limit | None = None
    min_share: Share = 0.0
    outliers: AutoOr[Annotated[Number, Field(ge=0, le=options.MOST_OUTLIERS)]] = 0.0
    refine: AutoOr[bool] = "auto"
    borders: Annotated[Literal["follow", "fixed"], _ANY_CASE] = "follow"
    stability: bool | None = None

    @model_validator(mode="after")
    def _one_way_to_cut(self) -> Self:
        if self.height is not None and self.k != "auto":
            raise ValueError("k and height both say where to cut. Keep one of them.")
        return self

    @property
    def most_segments(self) -> int:
        return options.most_segments(self.k)


class OutputConfig(Section):
    """Where runs go, and what happens when one is published."""

    path: Location
    distance: bool = False
    scores: bool = False
    export: Location | None = None
    replace: bool = False
    keep: Annotated[Literal["all"] | Count, _ANY_CASE] = "all"


class ChecksConfig(Section):
    """The limits that hold a run back. None turns a check off."""

    duplicate_ids: Share | None = 0.001
    row_change: Limit | None = 0.2
    drift: Limit | dict[Name, Limit | None] | None = _USUAL_DRIFT
    kept: Share | None = 0.6
    as_of: Limit | None = 0
    outside: Share | None = 0.05

    def drift_of(self, column: str) -> float | None:
        if not isinstance(self.drift, dict):
            return self.drift
        return self.drift.get(column, self.drift.get("*", _USUAL_DRIFT))


class EngineConfig(Section):
    """Where the tasks run."""

    scheduler: Annotated[str, BeforeValidator(values.scheduler)] = "threads"
    workers: AutoOr[Annotated[Count, Field(le=limits.WORKERS)]] = "auto"


class Config(Section):
    """All the settings of one job. Its JSON dump validates to an equal `Config`."""

    input: InputConfig
    features: FeaturesConfig
    micro: MicroConfig
    tree: TreeConfig
    cut: CutConfig
    output: OutputConfig
    checks: ChecksConfig
    engine: EngineConfig
    seed: Annotated[Whole, Field(ge=0, le=2**32 - 1)] = 0

    def method(self) -> options.Method:
        is_exact, refine = self.micro.clusters == "rows", self.cut.refine is True
        return options.checked_method(**dict(self.tree), exact=is_exact, refine=refine)

    @model_validator(mode="after")
    def _method_has_meaning(self) -> Self:
        if self.tree.metric == "precomputed":
            raise ValueError("tree.metric: precomputed distances are for Python only.")
        self.method()
        return self

    @model_validator(mode="after")
    def _micro_clusters_suit_the_rest(self) -> Self:
        clusters, sample = self.micro.clusters, self.micro.sample
        if clusters == "rows":
            return self
        if clusters == "auto":
            clusters = options.usual_micro_clusters(self.tree.linkage, self.cut.most_segments)
        if self.cut.most_segments > clusters:
            raise ValueError(
                f"cut.k asks for {self.cut.most_segments:,} segments, but the tree will have at "
                f"most {clusters:,} leaves. Lower cut.k, or raise micro.clusters."
            )
        if sample != "auto" and sample < clusters:
            raise ValueError(
                f"micro.sample is {sample:,} rows, too few for {clusters:,} micro-clusters. "
                "Raise it, or lower micro.clusters."
            )
        return self

    @model_validator(mode="after")
    def _output_is_not_input(self) -> Self:
        if self.output.path in self.input.path:
            raise ValueError("output.path is the input itself. Name a new or empty folder.")
        return self


SECTIONS: dict[str, type[Section]] = {
    name: field.annotation  # type: ignore[misc]
    for name, field in Config.model_fields.items()
    if name != "seed"
}
