"""The encoder and roles that a run would use, without the run."""

from scalable_hc.columns.choosing import first_roles
from scalable_hc.columns.fitting import fit_encoder
from scalable_hc.config.load import load_config
from scalable_hc.engine import Engine
from scalable_hc.passes.sample import SamplePlan, draw_uniform
from scalable_hc.tables.table import open_table


def fitted(work, size=100_000, **settings):
    config = load_config(None, work.overrides(None, settings))
    with Engine() as engine:
        table = open_table(config.input, engine)
        roles = first_roles(table, config, engine)
        sample = draw_uniform(SamplePlan(table, roles.kinds, roles.width, size, 0), engine).rows
        return fit_encoder(table, sample, roles, config, 1)
