"""Every setting with its default, parsed once into frozen models. docs/commands.md lists them."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from scalable_hc import limits
from scalable_hc.cluster.options import (
    LINKAGES,
    METRICS,
    MOST_OUTLIERS,
    SEARCHES,
    USUAL_GINI_THRESHOLD,
    Method,
    checked_method,
    most_segments,
    usual_micro_clusters,
)
from scalable_hc.config.values import (
    ANY_CASE,
    AutoNames,
    ByColumn,
    ColumnType,
    Conditions,
    Count,
    CsvOptions,
    Day,
    InputLocation,
    K,
    Limit,
    Location,
    Name,
    Number,
    Scale,
    Scheduler,
    Several,
    Share,
    Whole,
    one_of,
)

Importance = Annotated[Limit, Field(le=10**6)]
MicroClusters = Annotated[Count, Field(le=limits.MICRO_CLUSTERS)]
Neighbors = Annotated[Count, Field(le=limits.NEIGHBORS)]
Outliers = Annotated[Number, Field(ge=0, le=MOST_OUTLIERS)]
Smoothing = Annotated[Whole, Field(ge=0, le=limits.SMOOTHING)]
Workers = Annotated[Count, Field(le=limits.WORKERS)]

_USUAL_DRIFT = 0.25


class Section(BaseModel):
    """A group of settings that refuses unknown keys and cannot be changed."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_means_defaults(cls, raw: Any) -> Any:
        return {} if raw is None else raw


class InputConfig(Section):
    """Which table to read, and which of its rows."""

    path: Annotated[Several[InputLocation], Field(min_length=1)]
    id: AutoNames = "auto"
    filter: Conditions = ()
    weight: Name | None = None
    require: Name | None = None
    version: Whole | None = None
    latest: Name | None = None
    as_of: Day | None = None
    csv: CsvOptions = {}


class FeaturesConfig(Section):
    """Which columns to cluster on, and how they become numbers."""

    columns: AutoNames = "auto"
    include: Several[Name] = ()
    exclude: Several[Name] = ()
    scale: Scale | dict[Name, Scale] = "auto"
    importance: Annotated[Literal["outcome"], ANY_CASE] | ByColumn[Importance] = {}
    balance: bool = False
    describe: Several[Name] = ()
    outcome: Several[Name] = ()
    text: AutoNames = "auto"
    missing: Annotated[Literal["auto", "median", "error"], ANY_CASE] = "auto"
    missing_values: ByColumn[Several[Number | str]] = {}
    types: ByColumn[ColumnType] = {}


class MicroConfig(Section):
    """How many leaves the tree has, and how many rows they are fitted on."""

    clusters: Annotated[Literal["auto", "rows"] | MicroClusters, ANY_CASE] = "auto"
    sample: Annotated[Literal["auto"] | Count, ANY_CASE] = "auto"


class TreeConfig(Section):
    """How leaves are merged."""

    linkage: Annotated[str, one_of(LINKAGES)] = "ward"
    metric: Annotated[str, one_of(METRICS)] = "euclidean"
    neighbors: Neighbors | None = None
    search: Annotated[str, one_of(SEARCHES)] = "auto"
    gini_threshold: Share = USUAL_GINI_THRESHOLD
    smoothing: Annotated[Literal["auto"] | Smoothing, ANY_CASE] = "auto"


class CutConfig(Section):
    """Where the tree is cut. `k` is "auto", a `KRange`, or a tuple with a number for each level."""

    k: K = "auto"
    height: Limit | None = None
    min_share: Share = 0.0
    outliers: Annotated[Literal["auto"] | Outliers, ANY_CASE] = 0.0
    refine: Annotated[Literal["auto"] | bool, ANY_CASE] = "auto"
    borders: Annotated[Literal["follow", "fixed"], ANY_CASE] = "follow"
    stability: bool | None = None

    @model_validator(mode="after")
    def _one_way_to_cut(self) -> Self:
        if self.height is not None and self.k != "auto":
            raise ValueError("k and height both say where to cut. Keep one of them.")
        return self

    @property
    def most_segments(self) -> int:
        return most_segments(self.k)


class OutputConfig(Section):
    """Where runs go, and what happens when one is published."""

    path: Location
    distance: bool = False
    scores: bool = False
    export: Location | None = None
    replace: bool = False
    keep: Annotated[Literal["all"] | Count, ANY_CASE] = "all"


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

    scheduler: Scheduler = "threads"
    workers: Annotated[Literal["auto"] | Workers, ANY_CASE] = "auto"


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

    def method(self) -> Method:
        is_exact, refine = self.micro.clusters == "rows", self.cut.refine is True
        return checked_method(**dict(self.tree), exact=is_exact, refine=refine)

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
            clusters = usual_micro_clusters(self.tree.linkage, self.cut.most_segments)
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
