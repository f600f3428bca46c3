"""The encoder and roles that a run would use, without the run; and a check of a run's model."""

import duckdb

from scalable_hc.columns.choosing import first_roles
from scalable_hc.columns.fitting import fit_encoder
from scalable_hc.config.load import load_config
from scalable_hc.engine import Engine
from scalable_hc.passes.sample import SamplePlan, draw_uniform
from scalable_hc.tables.table import open_table
from tests.helpers import segments


def fitted(work, size=100_000, **settings):
    config = load_config(None, work.overrides(None, settings))
    with Engine() as engine:
        table = open_table(config.input, engine)
        roles = first_roles(table, config, engine)
        sample = draw_uniform(SamplePlan(table, roles.kinds, roles.width, size, 0), engine).rows
        return fit_encoder(table, sample, roles, config, 1)


def same_labels_everywhere(run, table):
    """Assert that a frame, single rows and SQL all get the run's own labels."""
    model, expected = run.model, segments(run).tolist()
    assert model.predict(table).tolist() == expected
    assert [model.predict(row) for row in table.to_pylist()] == expected
    with duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1}) as database:
        database.register("rows", table)
        assert database.sql(model.to_sql("rows")).df()["segment"].tolist() == expected
