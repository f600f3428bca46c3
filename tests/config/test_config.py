import os

import pytest

from scalable_hc import ConfigError
from scalable_hc.config import yaml_text
from scalable_hc.config.load import load_config, parse_assignments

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


def test_a_dumped_config_loads_as_it_was(tmp_path):
    config = loaded(
        tmp_path, PATHS, "features.exclude=['007', no]", "input.filter=[d, in, 2024-01-01]"
    )
    assert (
        loaded(tmp_path, yaml_text.dump(config.model_dump(mode="json"))).model_dump()
        == config.model_dump()
    )


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 10}]\n" for n in range(9))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tree:\n  linkge: ward", r"line 6: Unknown key 'tree.linkge'. Did you mean 'linkage'"),
        ("feature:\n  scale: none", "line 5: Unknown key 'feature'. Did you mean 'features'"),
        ("k: 5", "Did you mean 'cut.k'"),
        ("cut: 5", "cut is a section"),
        ("cut: {k: 0}", "line 5: cut.k: expected a number from 1"),
        ("cut: {k: true}", "cut.k: expected a number"),
        ("cut: {k: 2.5}", "whole number"),
        ("cut: {k: 3, height: 2}", "Keep one"),
        ("cut: {k: 600}", "at most 512 leaves"),
        ("cut: {height: .inf}", "cut.height"),
        ("cut:\n  k: 3\n  k: 4", "line 7: cut.k is already set on line 6"),
        ("cut:\n\tk: 3", "line 6: not valid YAML"),
        ("features: {exclude: [007]}", "Put it in quotes"),
        ("features: {exclude: *.parquet}", "put quotes"),
        ("features: {exclude: 2024-13-45}", "not valid YAML"),
        ("features: {scale: {a: robust}}", "'robust' is not an option"),
        ("features:\n  scale:", "line 6: features.scale: it is empty"),
        ("micro: {clusters: 1000000}", "1 to 20,000"),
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
