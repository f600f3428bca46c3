"""Every setting with its default, parsed once into frozen models."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, model_validator

from scalable_hc import limits
from scalable_hc.config import values as v
from scalable_hc.config.methods import LINKAGES, METRICS, USUAL_MICRO_CLUSTERS, check_method
from scalable_hc.config.values import AutoNames, Limit, Name, Names, Share, parsed_by


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_means_defaults(cls, raw: Any) -> Any:
        return {} if raw is None else raw


class InputConfig(Section):
    path: Annotated[tuple[str, ...], parsed_by(v.paths)]
    id: AutoNames = "auto"
    filter: Annotated[tuple[tuple[str, str, Any], ...], parsed_by(v.conditions)] = ()
    weight: Name = None
    require: Name = None


class FeaturesConfig(Section):
    columns: AutoNames = "auto"
    exclude: Names = ()
    scale: Annotated[str | dict[str, str], parsed_by(v.scales)] = "auto"
    importance: Annotated[dict[str, float], parsed_by(v.by_column(v.number(0, 10**6)))] = {}
    describe: Names = ()
    missing: Annotated[str, parsed_by(v.one_of("median", "error"))] = "median"


class MicroConfig(Section):
    clusters: Annotated[
        int | str, parsed_by(v.or_word("rows", v.integer(1, limits.MICRO_CLUSTERS)))
    ] = USUAL_MICRO_CLUSTERS
    sample: Annotated[int | str, parsed_by(v.or_word("auto", v.integer(1)))] = "auto"


class TreeConfig(Section):
    linkage: Annotated[str, parsed_by(v.one_of(*LINKAGES))] = "ward"
    metric: Annotated[str, parsed_by(v.one_of(*METRICS))] = "euclidean"
    neighbors: Annotated[int | None, parsed_by(v.optional(v.integer(1, limits.NEIGHBORS)))] = None


def _k(value: Any) -> Any:
    return "auto" if value is None else v.or_word("auto", v.levels)(value)


class CutConfig(Section):
    k: Annotated[str | tuple[int, ...], parsed_by(_k)] = "auto"
    height: Limit = None
    refine: bool = False
    stability: bool | None = None

    @model_validator(mode="after")
    def _one_way_to_cut(self) -> Self:
        if self.height is not None and self.k != "auto":
            raise ValueError("k and height both say where to cut. Keep one of them.")
        return self


class OutputConfig(Section):
    path: Annotated[str, parsed_by(v.path)]
    distance: bool = False
    export: Annotated[str | None, parsed_by(v.optional(v.path))] = None
    keep: Annotated[int | str, parsed_by(v.or_word("all", v.integer(1)))] = "all"


class ChecksConfig(Section):
    duplicate_ids: Share = 0.001
    row_change: Limit = 0.2
    drift: Limit = 0.25
    kept: Share = 0.6


class EngineConfig(Section):
    scheduler: Annotated[str, parsed_by(v.scheduler)] = "threads"
    workers: Annotated[int | str, parsed_by(v.or_word("auto", v.integer(1, limits.WORKERS)))] = (
        "auto"
    )


class Config(Section):
    input: InputConfig
    features: FeaturesConfig
    micro: MicroConfig
    tree: TreeConfig
    cut: CutConfig
    output: OutputConfig
    checks: ChecksConfig
    engine: EngineConfig
    seed: Annotated[int, parsed_by(v.integer(0, 2**32 - 1))] = 0

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        if self.tree.metric == "precomputed":
            raise ValueError("tree.metric: precomputed distances are for Python only.")
        clusters, sample = self.micro.clusters, self.micro.sample
        check_method(
            self.tree.linkage,
            self.tree.metric,
            exact=clusters == "rows",
            graph=self.tree.neighbors is not None,
            refine=self.cut.refine,
        )
        if isinstance(clusters, int) and isinstance(k := self.cut.k, tuple) and max(k) > clusters:
            raise ValueError(
                f"cut.k is {max(k):,}, but the tree will have at most {clusters:,} "
                "leaves. Lower cut.k, or raise micro.clusters."
            )
        if isinstance(clusters, int) and isinstance(sample, int) and sample < clusters:
            raise ValueError(
                f"micro.sample is {sample:,} rows, too few for {clusters:,} micro-clusters. "
                "Raise it, or lower micro.clusters."
            )
        if self.output.path in self.input.path:
            raise ValueError("output.path is the input itself. Name a new or empty folder.")
        return self


SECTIONS: dict[str, type[Section]] = {
    name: field.annotation  # type: ignore[misc]
    for name, field in Config.model_fields.items()
    if name != "seed"
}
