import gzip
import tempfile
from datetime import date

import pytest

import scalable_hc as shc
from scalable_hc.commands.init import init
from tests.helpers import labels
from tests.sources.alike import mixed_rows, rows_read

CLEAN = "id,spend,land\n1,1234.5,DE\n2,2.25,NA\n3,,FR\n"
EXPECTED = {"id": [1, 2, 3], "spend": [1234.5, 2.25, None], "land": ["DE", "NA", "FR"]}


def saved(work, content, name="t.csv"):
    path = work.table / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def test_every_command_gives_the_labels_of_the_same_rows_in_parquet(work, monkeypatch):
    temporary = work.folder / "temporary"
    temporary.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    rows, path = mixed_rows(), work.folder / "t.csv"
    expected = labels(work.fresh(4, input_path=work.write(rows)))
    rows.to_pandas().to_csv(path, index=False)
    run = work.run(4, input_path=path)
    assert labels(run).equals(expected) and run.summary["input"]["format"] == "csv"
    assert labels(shc.predict(work.store, path, work.folder / "scored")).equals(expected)
    assert '- "is_new"' in init([str(path)])
    assert work.update(input_path=path).status == "unchanged"
    rows[:-1].to_pandas().to_csv(path, index=False)
    assert work.update(input_path=path).summary["rows"] == len(rows) - 1
    assert not [*temporary.iterdir(), *work.store.rglob("_work")]


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r\n", 2),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",,", ",NA,"),
        CLEAN.replace("1234.5", '"1,234.5"'),
        CLEAN.replace("DE\n", "DE\n   \n"),
        CLEAN + ",,\n,,\n",
        "Customers\n" + CLEAN,
        "Customers,,\n,,\n" + CLEAN,
        "id;spend;land\n1;1234,5;DE\n2;2,25;NA\n3;#N/A;FR\n",
        "id;spend;land\n1;1.234,5;DE\n2;2,25;NA\n3;;FR\n",
        "id;spend;land\n1;1\xa0234,5;DE\n2;2,25;NA\n3;;FR\n",
    ],
    ids=range(13),
)
def test_a_file_as_people_save_it(work, content):
    assert rows_read(saved(work, content)) == EXPECTED


@pytest.mark.parametrize(
    "values",
    [
        ["007", "12"],
        ["12345678901234567890123", "12345678901234567890124"],
        ["yes", "no"],
        ["F", "T"],
        ["'tis", "#1'"],
    ],
)
def test_text_stays_text(work, values):
    path = saved(work, f"code,x\n{values[0]},1\n{values[1]},2\n")
    assert rows_read(path)["code"] == values


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        ("1", "1.5", [1.0, 1.5]),
        ("1", "007", ["1", "007"]),
        ("", "4", [None, 4]),
        ("1.5", "beta", ["1.5", "beta"]),
        ("a", '"b, ""c""\nd"', ["a", 'b, "c"\nd']),
    ],
)
def test_a_late_value_has_its_say_in_the_type(work, early, late, expected):
    path = saved(work, "n,x\n" + f"1,{early}\n" * 30_000 + f"2,{late}\n")
    assert rows_read(path)["x"][-2:] == expected


def test_many_files_share_their_types_and_keep_their_names(work):
    first = saved(work, "code,x,y\n007,1,\n8,2,\n", "day=1/[a].CSV")
    second = saved(work, gzip.compress(b"y\tx\tcode\n5\t2.5\t9\n"), "day=2/b.tsv.gz")
    saved(work, "About these files", "README.txt")
    saved(work, "", "day=2/empty.csv")
    assert rows_read(work.table, ["code", "x", "y", "day", "_file", "_row"]) == {
        "code": ["007", "8", "9"],
        "x": [1, 2, 2.5],
        "y": [None, None, 5],
        "day": ["1", "1", "2"],
        "_file": [str(first), str(first), str(second)],
        "_row": [0, 1, 0],
    }
    assert rows_read(work.table, ["x"], filter=["day", "==", 2]) == {"x": [2.5]}


def test_a_mark_that_can_mean_two_things_is_settled_by_other_values_or_by_the_user(work):
    assert rows_read(saved(work, "a;b\n1.234;2,5\n17;3\n"))["a"] == [1234, 17]
    path = saved(work, "a;b\n1.234;2\n17;3\n")
    with pytest.raises(shc.InputError, match=r"1\.234 in the column 'a'.*input\.csv\.decimal"):
        rows_read(path)
    assert rows_read(path, csv={"decimal": "comma"})["a"] == [1234, 17]
    assert rows_read(path, csv={"decimal": "."})["a"] == [1.234, 17]


def test_dates_that_can_mean_two_things_choose_no_rows(work):
    condition = ["day", ">", "2025-01-15"]
    path = saved(work, "day,x\n01/02/2025,1\n01/13/2025,2\n02/01/2025,3\n")
    assert rows_read(path, ["day"], filter=condition) == {"day": [date(2025, 2, 1)]}
    with pytest.raises(shc.InputError, match="day or the month"):
        rows_read(saved(work, "day,x\n01/02/2025,1\n02/01/2025,3\n"), filter=condition)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_asked_for_and_then_read(work, encoding):
    path = saved(work, "name,x\nZoë €,1\nb,2\n".encode(encoding))
    with pytest.raises(shc.InputError, match=r"input\.csv\.encoding"):
        rows_read(path)
    assert rows_read(path, csv={"encoding": encoding})["name"] == ["Zoë €", "b"]


def test_init_passes_the_options_on_to_its_config(work):
    text = mixed_rows().to_pandas().to_csv(index=False)
    path = saved(work, text.encode("utf-16"))
    done = work.command("init", "--input", path, "--set", "input.csv.encoding=utf-16")
    (work.folder / "job.yaml").write_text(done.stdout)
    assert shc.run(work.folder / "job.yaml").summary["rows"] == 600


def test_dates_as_a_spreadsheet_counts_them_are_no_feature(work):
    frame = mixed_rows().to_pandas()
    frame["join_date"] = frame["steps_per_day"] = 41_000 + frame["visits"]
    features = work.run(4, input_path=saved(work, frame.to_csv(index=False))).summary["features"]
    assert "steps_per_day" in features and "join_date" not in features


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a;b\n1,5;2,5\n3,5;4,5\n", {"a": [1.5, 3.5], "b": [2.5, 4.5]}),
        ("0,1\n1.5,2.5\n3.5,4.5\n", {"0": [1.5, 3.5], "1": [2.5, 4.5]}),
        ("who,2024,2025\na,1,2\n", {"who": ["a"], "2024": [1], "2025": [2]}),
        ("1,2\n3,4\n", {"column0": [1, 3], "column1": [2, 4]}),
    ],
)
def test_a_file_of_numbers_alone_keeps_its_header_and_its_first_row(work, content, expected):
    assert rows_read(saved(work, content)) == expected


def test_a_delimiter_of_ones_own(work):
    path = saved(work, CLEAN.replace(",", "~"), "t.txt")
    assert rows_read(path, csv={"delimiter": "~"}) == EXPECTED


ROWS = "".join(f"c{n},{n},{2 * n}\n" for n in range(1, 31))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("id,a,b\n" + ROWS + "c,1\n", "Line: 32"),
        ("id,a,b\n" + ROWS + "c,1,2,3\n" + ROWS, "Line: 32"),
        ("id,a,b\n" + ROWS * 1000 + "c,1\n", "Line: 30002"),
        ("id,a,b\nc,1,2\n" + "c,1,2,3\n" * 30, "Line|same columns"),
        ("```csv\nid,a,b\n" + ROWS + "```\n", "Line|same columns"),
        ("id,a,b\n" + ROWS + "Total,465,930\n", "totals"),
        ("id,a,b\n,kg,m\n" + ROWS, "'kg'.*units"),
        ("id,a,b\n", "no rows"),
        ("", "no rows"),
    ],
    ids=range(9),
)
def test_lines_that_are_no_rows_of_the_table_are_named(work, content, cause):
    with pytest.raises(shc.InputError, match=cause):
        rows_read(saved(work, content))


def test_half_a_gzip_file_is_not_half_a_table(work):
    rows = "".join(f"{n},{n * n}\n" for n in range(50_000))
    packed = gzip.compress(f"a,b\n{rows}".encode())
    for lost_bytes in (4, 1000, 1001, 1002):
        with pytest.raises(shc.InputError, match=r"t\.csv\.gz"):
            rows_read(saved(work, packed[:-lost_bytes], "t.csv.gz"))


@pytest.mark.parametrize("options", [{"decimal": ";"}, {"encoding": "x"}, {"sep": ";"}])
def test_wrong_options(work, options):
    with pytest.raises(shc.ConfigError, match=r"input\.csv"):
        rows_read(saved(work, CLEAN), csv=options)
