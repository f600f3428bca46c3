import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from scalable_hc import ConfigError
from scalable_hc.cluster.options import KRange
from scalable_hc.config import yaml_text
from scalable_hc.config.load import load_config, parse_assignments
from scalable_hc.config.settings import Config

PATHS = "input:\n  path: data\noutput:\n  path: store\n"


def loaded(tmp_path, text, *assignments):
    path = tmp_path / "job.yaml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config(path, parse_assignments(assignments))


def test_paths_start_at_the_file_or_at_the_working_folder(tmp_path):
    config = loaded(tmp_path, PATHS, "output.export=out", "output.path=~/store")
    assert config.input.path == (str(tmp_path / "data"),)
    assert config.output.export == os.path.abspath("out")
    assert config.output.path == os.path.expanduser("~/store")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_as_people_save_and_type_it(tmp_path, encoding, newline):
    text = PATHS + "features:\n  columns: größe\n  scale: None\ntree:\n  linkage: Ward\nchecks:\n"
    config = loaded(tmp_path, (text + "cut:\n  k: 4, 12\n").replace("\n", newline).encode(encoding))
    assert (config.features.columns, config.features.scale) == (("größe",), "none")
    assert (config.tree.linkage, config.cut.k, config.checks.drift) == ("ward", (4, 12), 0.25)


def test_overrides_win_and_replace_the_other_way_to_cut(tmp_path):
    assert loaded(tmp_path, PATHS + "cut: {height: 3}", "cut.k=5").cut.height is None
    assert loaded(tmp_path, PATHS + "cut: {k: 3}", "cut.height=1e3").cut.k == "auto"
    config = loaded(tmp_path, PATHS, "features.importance.emp.var.rate=2")
    assert config.features.importance == {"emp.var.rate": 2}


@pytest.mark.parametrize(
    ("typed", "k"),
    [
        (None, "auto"),
        (" Auto", "auto"),
        ("8", (8,)),
        (8.0, (8,)),
        (np.int64(8), (8,)),
        ("[4, 12, 4]", (4, 12)),
        ("5..8", KRange(5, 8)),
        ("5 .. 5", KRange(5, 5)),
        (KRange(2, 100), KRange(2, 100)),
    ],
)
def test_each_way_to_write_k(typed, k):
    assert (
        load_config({"input": {"path": "a"}, "output": {"path": "b"}}, {"cut.k": typed}).cut.k == k
    )


def test_missing_values_keep_numbers_and_text_apart(tmp_path):
    text = PATHS + "features:\n  missing_values: {age: -999, plan: [n/a, '', '0'], spend: []}"
    expected = {"age": (-999.0,), "plan": ("n/a", "", "0"), "spend": ()}
    assert loaded(tmp_path, text).features.missing_values == expected


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "assignments",
    [
        [],
        ["features.exclude=['007', no]", "input.filter=[d, in, 2024-01-01]", "input.id=[]"],
        ["cut.k=5..8", "cut.refine=false", "features.missing_values.a=[1, '1']"],
        ["cut.k=[4, 12]", "features.columns=[auto]", "features.scale.a=None", "output.keep=2"],
        ["cut.height=1.5", "micro.clusters=Rows", "micro.sample=1e6", "checks.kept=null"],
    ],
)
def test_a_dumped_config_loads_as_it_was(tmp_path, assignments):
    config = loaded(tmp_path, PATHS, *assignments)
    dumped = config.model_dump(mode="json")
    assert Config.model_validate(json.loads(json.dumps(dumped))).model_dump() == config.model_dump()
    assert loaded(tmp_path, yaml_text.dump(dumped)).model_dump() == config.model_dump()
    assert load_config(config) == config


def test_the_settings_of_a_first_release_store_are_valid():
    store = Path(__file__).parents[1] / "store/format_1/store"
    config = load_config(next(store.glob("runs/*/config.yaml")))
    assert (config.cut.k, config.cut.refine, config.micro.clusters) == ((3, 5), False, "rows")


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 10}]\n" for n in range(9))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tree:\n  linkge: ward", r"line 6: Unknown key 'tree.linkge'. Did you mean 'linkage'"),
        ("feature:\n  scale: none", "line 5: Unknown key 'feature'. Did you mean 'features'"),
        ("k: 5", "Did you mean 'cut.k'"),
        ("cut: 5", "cut is a section"),
        ("cut: {k: 0}", "line 5: cut.k: expected a number of at least 1, not 0. .* 'auto'"),
        ("cut: {k: true}", "cut.k: expected a number"),
        ("cut: {k: 2.5}", "whole number"),
        ("cut: {k: 3, height: 2}", "Keep one"),
        ("cut: {k: 600}\nmicro: {clusters: 512}", "at most 512 leaves"),
        ("cut: {k: []}", "cut.k: expected a list of 1 or more values"),
        ("cut: {k: 8..5}", "line 5: cut.k: a range goes from low to high within 2..250"),
        ("cut: {k: 1..5}", "1..5 does not"),
        ("cut: {k: 5..251}", "5..251 does not"),
        ("cut: {k: 5...8}", "as in 5..8"),
        ("cut: {k: 5-8}", "two dots, as in 5..8, not '5-8'"),
        ("cut: {k: 5..40}\nmicro: {clusters: 30}", "40 segments.*at most 30 leaves"),
        ("cut: {refine: maybe}", "true or false, not 'maybe'. It can also be 'auto'"),
        ("cut.k: 5", "Did you mean 'cut.k'. It goes indented under cut:"),
        ("cut: {outliers: 0.9}", "at most 0.5, not 0.9"),
        ("seed: -1", "line 5: seed: expected a number of at least 0, not -1"),
        ("checks: {kept: 60}", "checks.kept: expected a number of at most 1, not 60"),
        ("checks: {drift: .nan}", "checks.drift: expected a finite number"),
        ("features: {importance: [a]}", "expected a map from column to value"),
        ("features: {missing_values: {a: true}}", "missing_values: expected a number, not true"),
        ("features: {missing_values: {2024: 0}}", "Put it in quotes"),
        ("cut: {height: .inf}", "cut.height"),
        ("cut:\n  k: 3\n  k: 4", "line 7: cut.k is already set on line 6"),
        ("cut:\n\tk: 3", "line 6: not valid YAML"),
        ("features: {exclude: [007]}", "Put it in quotes"),
        ("features: {exclude: *.parquet}", "put quotes"),
        ("features: {exclude: 2024-13-45}", "not valid YAML"),
        ("features: {scale: {a: robust}}", "'centred' or 'none', not 'robust'"),
        ("features:\n  scale:", "line 6: features.scale: it is empty"),
        ("micro: {clusters: 1000000}", "at most 20,000, not 1000000. It can also be 'auto' or"),
        ("micro: {sample: 100}", "too few"),
        ("tree: {metric: cityblock}", "works on means"),
        ("tree: {linkage: average, metric: jaccard}", "no meaning between micro-clusters"),
        ("tree: {linkage: average, metric: precomputed}", "Python only"),
        ("tree: {linkage: divisive, neighbors: 5}", "cannot follow a graph"),
        ("tree: {neighbors: 5}\ncut: {refine: true}", "refine"),
        ("engine: {scheduler: spark}", "threads, processes"),
        ("a: &a {k: 1}\ncut: {<<: *a}", "write each key out"),
        ("a: " + "[" * 5000, "nested deeper"),
        ("a: &a [*a]", "expands past"),
        (BOMB, "expands past"),
        ("#" * 1_000_001, "over the limit of 1,000,000 bytes"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(ConfigError, match=message):
        loaded(tmp_path, PATHS + text)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "input.path is required"),
        (b"- a", "must hold sections"),
        (b"PAR1\0", "--input"),
        (b"a: \xe9", "UTF-8"),
    ],
)
def test_a_file_that_is_no_config(tmp_path, content, message):
    with pytest.raises(ConfigError, match=message):
        loaded(tmp_path, content)


def test_a_table_or_a_store_in_place_of_the_config(tmp_path):
    (tmp_path / "Customers.CSV").write_text("id,spend\n1,20\n")
    with pytest.raises(ConfigError, match=r"is a table, not a config\. Name it with --input"):
        load_config(tmp_path / "Customers.CSV")
    with pytest.raises(ConfigError, match="to name a store, --output"):
        load_config(tmp_path)


def test_a_frame_in_the_wrong_place_is_named_and_not_printed():
    frame = pd.DataFrame({"name": ["secret"]})
    for source in (frame, {"input": {"path": frame}, "output": {"path": "store"}}):
        with pytest.raises(ConfigError, match=r"not a DataFrame.*data=") as refusal:
            load_config(source)
        assert "secret" not in str(refusal.value)


def test_a_mapping_may_have_dotted_keys():
    nested = {"input": {"path": "data", "id": "code"}, "output": {"path": "store"}}
    dotted = {"input.id": "code", "input": {"path": "data"}, "output.path": "store"}
    assert load_config(dotted) == load_config(nested)
    assert dotted["input"] == {"path": "data"}


@pytest.mark.parametrize(
    "assignment",
    [
        "input.path=s3://me:hunter2@bucket/table",
        "input.path=s3://me:hun/ter2@bucket/table",
        "output.path=s3://bucket/store?secret=hunter2",
        "input.path=https://me:hunter2@host/table",
        "engine.scheduler=tcp://me:hunter2@127.0.0.1:1",
        "input.secret=hunter2",
    ],
)
def test_a_secret_is_refused_and_not_repeated(tmp_path, assignment):
    with pytest.raises(ConfigError) as refusal:
        loaded(tmp_path, PATHS, assignment)
    assert "ter2" not in str(refusal.value)
