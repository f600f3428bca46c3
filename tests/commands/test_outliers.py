"""Odd rows: how a run shows them, and that all which reads the labels agrees on segment -1."""

import json
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest

import scalable_hc as shc
from scalable_hc import terminal
from scalable_hc.describe import kept_sample
from tests.helpers import segments

NUMBERS = ["spend", "orders", "returns", "idle"]


def accounts(n_rows, n_odd, seed=0):
    """Return ordinary accounts, and then a ring of look-alikes with very many orders."""
    rng = np.random.default_rng(seed)
    usual = [
        rng.lognormal(5, 0.8, n_rows),
        rng.poisson(5, n_rows) + 1.0,
        rng.beta(1, 12, n_rows),
        rng.uniform(0, 300, n_rows),
    ]
    ring = rng.normal([900, 400, 0.95, 100], [30, 10, 0.01, 5], (n_odd, 4))
    frame = pd.DataFrame(np.vstack([np.transpose(usual), ring]), columns=NUMBERS)
    frame["remark"] = ["nothing of note"] * n_rows + ["stolen card"] * n_odd
    return frame.assign(id=range(len(frame)))


def labelled(run, frame):
    return frame.merge(pd.read_parquet(run.labels_path), on="id")


def page_of(run):
    return Path(run.report_path).read_text("utf-8")


@pytest.mark.parametrize("kept_rows", [50_000, 60])
def test_a_ring_is_shown_with_its_columns_and_the_mean_that_it_lifts(work, monkeypatch, kept_rows):
    # So small a sample misses the ring, as that of a large table can.
    monkeypatch.setattr(kept_sample, "_FEWEST_KEPT_ROWS", kept_rows)
    monkeypatch.setattr(kept_sample, "_MOST_KEPT_ROWS", kept_rows)
    frame = accounts(6_000, 20)
    work.shard(frame, 2)
    run = work.run(3, cut_min_share=0.05, cut_stability=False)
    rows = labelled(run, frame)
    ring, group = rows[rows.id >= 6_000], run.summary["odd_groups"][0]
    assert (group["rows"], group["segment"]) == (20, ring.segment.mode()[0])
    assert set(group["columns"]) == {"orders", "returns"}
    assert f"orders {ring.orders.mean():.0f} vs " in group["description"]
    assert group["description"] in page_of(run)

    segment = rows[rows.segment == group["segment"]]
    without, mean = segment.orders[segment.id < 6_000].mean(), segment.orders.mean()
    (note,) = [note for note in run.summary["notes"] if "cut.outliers" in note]
    start, end = note.split("'orders' from ")[1].replace(",", "").split()[0:3:2]
    assert float(start) == pytest.approx(without, rel=0.03)
    assert float(end.rstrip(".")) == pytest.approx(mean, rel=0.005)


def test_there_is_no_note_without_a_ring_or_once_it_is_set_apart(work):
    for n_odd, outliers in ((0, 0), (20, "auto")):
        work.shard(accounts(6_000, n_odd), 1)
        run = work.fresh(3, cut_min_share=0.05, cut_outliers=outliers, cut_stability=False)
        assert run.summary["notes"] == []
    group = run.summary["odd_groups"][0]
    assert (group["rows"], group["segment"]) == (20, -1)


def test_a_group_of_outliers_is_counted_whole_however_large(work):
    work.shard(accounts(2_000, 0), 1)
    work.run(3, cut_outliers=0.01, cut_stability=False)
    work.shard(accounts(2_000, 300), 1)  # over a tenth, so that none lies beyond the fence
    assert work.update(checks_drift=None).summary["odd_groups"][0]["rows"] == 300


def check_agreement(run, frame, capsys):
    rows, summary = labelled(run, frame), run.summary
    odd = rows[rows.segment == -1]
    assert summary["outliers"] == len(odd) > 20
    assert summary["k"] == rows.segment.nunique() - 1
    read = {
        n: pd.read_parquet(f"{run.path}/{n}.parquet") for n in ("segments", "profiles", "examples")
    }
    for level in summary["levels"]:
        column = f"segment_k{level['k']}" if len(summary["levels"]) > 1 else "segment"
        own = {name: table[table.k == level["k"]] for name, table in read.items()}
        sizes, shares = rows.groupby(column).size(), rows.groupby(column).size() / len(rows)
        assert {one["id"]: one["rows"] for one in level["segments"]} == sizes.to_dict()
        assert {one["id"]: one["share"] for one in level["segments"]} == pytest.approx(
            shares.to_dict()
        )
        assert own["segments"].set_index("segment").rows.to_dict() == sizes.to_dict()
        by_segment = rows[rows.segment != -1].groupby(column)[NUMBERS]
        for figure in ("mean", "median"):
            found = own["profiles"].pivot(index="segment", columns="column", values=figure)
            np.testing.assert_allclose(found[NUMBERS], by_segment.agg(figure))
        assert not any("stolen" in one["keywords"] for one in level["segments"])
        examples = own["examples"]
        assert examples.segment.tolist() == rows.set_index("id")[column][examples.id].tolist()

    query = run.model.to_sql("frame")
    in_sql = duckdb.sql(query).df().set_index("id").sort_index()
    pd.testing.assert_frame_equal(in_sql, rows.set_index("id")[in_sql.columns], check_dtype=False)

    page = page_of(run)
    data = json.loads(page.split('type="application/json">')[1].split("</script>")[0])
    drawn = data["cuts"][str(summary["k"])]
    sizes = {
        id_: data["rows"][node] for id_, node in zip(drawn["ids"], drawn["nodes"], strict=True)
    }
    assert sizes == rows.segment.value_counts().drop(-1).to_dict()
    assert f"holds {len(odd)} outliers" in page
    terminal.print_result(run, as_json=False)
    printed = capsys.readouterr()
    assert printed.out.splitlines()[-1].split()[:2] == ["-1", str(len(odd))]
    assert f"with {len(odd)} outliers" in printed.err
    return rows


def test_all_that_reads_the_labels_agrees_on_the_outliers(work, capsys):
    frame, export = accounts(2_000, 20), work.folder / "export"
    work.shard(frame, 2)
    work.usual = {"cut.stability": False, "output.export": export, "output.replace": True}
    work.usual |= {"features.text": ["remark"]}
    check_agreement(work.run([3, 5], cut_outliers=0.03, cut_stability=True), frame, capsys)
    check_agreement(shc.cut(work.store, 4, overrides={"cut.stability": False}), frame, capsys)
    edited = shc.edit(work.store, merge=[list(shc.load(work.store).model.levels[0].ids[:2])])
    before = check_agreement(edited, frame, capsys)

    # Five accounts join the ring, and five leave it.
    frame.loc[[*range(5), *range(2_015, 2_020)], "id"] = [*range(2_015, 2_020), *range(5)]
    frame = frame.sort_values("id")
    work.shard(frame, 2)
    run = work.update()
    now = check_agreement(run, frame, capsys)
    assert pd.read_parquet(export).segment.tolist() == now.segment.tolist()
    predicted = shc.predict(work.store, work.table, work.folder / "predicted").summary
    assert {one["id"]: one["rows"] for one in predicted["segments"]} == dict(
        now.segment.value_counts()
    )
    pairs = pd.DataFrame({"a": before.segment, "b": now.segment}).value_counts().to_dict()
    changes = run.summary["changes"]
    assert {(move["from"], move["to"]): move["ids"] for move in changes["moves"]} == pairs
    assert changes["kept"] == pytest.approx((before.segment == now.segment).mean())
    assert {
        one["id"]: one["rows"] for one in changes["sizes"]
    } == now.segment.value_counts().to_dict()
    moves = shc.moves(work.store, work.folder / "moves").summary["moves"]
    moved = {pair: n for pair, n in pairs.items() if pair[0] != pair[1]}
    assert {(move["segment_before"], move["segment"]): move["ids"] for move in moves} == moved
    assert [one["segment"] for one in shc.history(work.store, 0)][-2:] == [before.segment[0], -1]


def test_the_plots_give_the_shares_of_the_whole_table(work):
    work.shard(accounts(1_000, 0), 1)
    run = work.run(3, cut_outliers=0.2, cut_stability=False)
    shares = {f"{one['id']}: {one['share']:.1%}" for one in run.summary["segments"][:3]}
    assert {text.get_text() for text in run.plot_profiles().get_yticklabels()} == shares
    assert {text.get_text() for text in run.plot_dendrogram().get_legend().get_texts()} == shares


def test_an_outlier_that_meets_a_rule_counts_against_its_precision(work):
    rng = np.random.default_rng(0)
    x = np.append(rng.normal(rng.choice([0, 10], 3_000)), rng.uniform(30, 90, 300))
    y = np.append(rng.normal(size=3_000), rng.uniform(-40, 40, 300))
    frame = pd.DataFrame({"id": range(3_300), "x": x, "y": y})
    work.shard(frame, 1)
    run = work.run(2, cut_outliers=0.3, features_scale="none", cut_stability=False)
    rows = labelled(run, frame)
    for one in run.summary["segments"][:2]:
        meets = duckdb.from_df(rows).filter(one["rule"]).df()
        assert one["rule_precision"] == pytest.approx((meets.segment == one["id"]).mean(), abs=0.03)


def test_sql_finds_no_outlier_among_a_few_distinct_rows(work):
    frame = pd.DataFrame({"id": range(900), "plan": ["free", "paid", "team"] * 300})
    work.shard(frame, 1)
    run = work.run(2, features_columns=["plan"], cut_outliers=0.05, cut_stability=False)
    in_sql = duckdb.sql(run.model.to_sql("frame")).df().sort_values("id")
    assert in_sql.segment.tolist() == labelled(run, frame).segment.tolist()


def test_a_wild_value_makes_an_outlier_and_moves_no_mean(work):
    frame = accounts(3_000, 0)
    frame.loc[0, "spend"], frame.loc[1, "idle"] = 1e12, -1e90
    work.shard(frame, 1)
    run = work.run(3, cut_outliers="auto", output_scores=True, cut_stability=False)
    rows = labelled(run, frame)
    assert set(rows.nlargest(2, "oddness").id) == {0, 1}
    assert rows.segment[:2].tolist() == [-1, -1]
    in_sql = duckdb.sql(run.model.to_sql("frame")).df().sort_values("id")
    assert in_sql.segment.tolist() == rows.segment.tolist()
    assert run.model.explain(frame.iloc[0]).contributions[0].column == "spend"
    assert "a wild spend" in [group["description"] for group in run.summary["odd_groups"]]

    # A column of no importance makes no outlier.
    weightless = work.fresh(
        1, cut_outliers="auto", features_importance={"spend": 0}, cut_stability=False
    )
    kept = labelled(weightless, frame).query("segment == 0")
    assert kept.id.iloc[0] == 0
    assert weightless.summary["segments"][0]["means"]["spend"] == pytest.approx(
        kept.spend[1:].mean()
    )


def test_an_update_with_hardly_a_row_in_a_segment_is_refused(work):
    work.shard(accounts(1_000, 0), 1)
    work.run(3, cut_outliers=0.02, cut_stability=False, micro_clusters=16, micro_sample=1_000)
    work.shard(accounts(1, 50_000), 1)
    with pytest.raises(shc.InputError, match="or nearly so"):
        work.update()


def test_a_mean_that_only_the_odd_rows_make_is_noted(work):
    frame = accounts(3_000, 20)
    work.shard(frame.assign(refunds=(frame.id >= 3_000) * frame.spend), 1)
    notes = work.run(3, cut_min_share=0.05, cut_stability=False).summary["notes"]
    assert any("'refunds' from 0 to" in note for note in notes)


@pytest.mark.parametrize(("far", "n_odd"), [(30, 25), (-12, 60), (200, 4)])
def test_auto_finds_rows_that_are_odd_in_one_column_and_spares_a_true_tail(work, far, n_odd):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(5_000, 4)), columns=list("abcd"))
    rows.loc[: n_odd - 1, "a"] += far
    work.write(rows.assign(spend=rng.lognormal(size=len(rows))))
    run = work.run(4, cut_outliers="auto")
    is_outlier = segments(run) == -1
    assert is_outlier[:n_odd].all() and is_outlier[n_odd:].mean() < 0.005
    assert [c.name for c in run.model.encoder.features if c.scalings[0].knee] == ["spend"]
