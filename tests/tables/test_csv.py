import gzip
import json
import re
import resource
import tempfile
from datetime import date

import pytest

import scalable_hc as shc
from scalable_hc.commands.init import init
from tests.helpers import labels
from tests.tables.alike import mixed_rows, rows_read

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
        "id;spend;land\n1;1234,5;DE\n2;2,25;NA\n3;#DIV/0!;FR\n",
        "Sales, net\nid;spend;land\n1;1234,5;DE\n2;2,25;NA\n3;;FR\n",
        "id;spend;land\n1;1.234,5;DE\n2;2,25;NA\n3;;FR\n",
        "id;spend;land\n1;1\xa0234,5;DE\n2;2,25;NA\n3;;FR\n",
    ],
    ids=range(15),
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
        ["100.101.123", "100.102.123"],
        ["0x1001", "0x1002"],
        ["14:35:00", "09:10:00"],
        ["USD 12.50", "EUR 3.25"],
        ["SKU 12", "SKU 3"],
        ["[1 2]", "[1 2 3]"],
    ],
)
def test_text_stays_text(work, values):
    path = saved(work, f"kind,x\n{values[0]},1\n{values[1]},2\n")
    assert rows_read(path)["kind"] == values


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        ("1", "1.5", [1.0, 1.5]),
        ("1", "007", ["1", "007"]),
        ("", "4", [None, 4]),
        ('"1,234"', '"0,5"', [1.234, 0.5]),
        ("true", "maybe", ["true", "maybe"]),
        ("2025-02-28", "2025-02-30", ["2025-02-28", "2025-02-30"]),
        ("1.5", "beta", ["1.5", "beta"]),
        ("a", '"b, ""c""\nd"', ["a", 'b, "c"\nd']),
    ],
)
def test_a_late_value_has_its_say_in_the_type(work, monkeypatch, early, late, expected):
    monkeypatch.setattr("scalable_hc.tables.csv_file._FIRST_BYTES", 1000)
    path = saved(work, "n,x\n" + f"1,{early}\n" * 3000 + f"2,{late}\n")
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
    with pytest.raises(shc.InputError, match=r"'a' has 1\.234.*input\.csv\.decimal"):
        rows_read(path)
    assert rows_read(path, csv={"decimal": "comma"})["a"] == [1234, 17]
    assert rows_read(path, csv={"decimal": "."})["a"] == [1.234, 17]


def test_dates_that_can_mean_two_things_choose_no_rows(work):
    condition = ["day", ">", "2025-01-15"]
    path = saved(work, "day,x\n01/02/2025,1\n01/13/2025,2\n02/01/2025,3\n")
    assert rows_read(path, ["day"], filter=condition) == {"day": [date(2025, 2, 1)]}
    with pytest.raises(shc.InputError, match="day or the month"):
        rows_read(saved(work, "day,x\n01/02/2025,1\n02/01/2025,3\n"), filter=condition)


@pytest.mark.parametrize(
    ("older", "newer"),
    [
        ("01/12/2025", "01/13/2025"),
        ("12/01/2025", "13/01/2025"),
        ("12/31/24", "1/13/25"),
        ("28.02.2024", "13.01.2025"),
        ("2 Dec 2024", "13 Jan 2025"),
    ],
)
def test_dates_are_judged_over_all_files_and_rows(work, monkeypatch, older, newer):
    monkeypatch.setattr("scalable_hc.tables.csv_file._FIRST_BYTES", 1000)
    saved(work, "day,x\n" + f"{older},1\n" * 200, "a.csv")
    saved(work, "day,x\n" + f"{older},1\n" * 200 + f"{newer},2\n", "b.csv")
    assert rows_read(work.table, latest="day") == {"day": [date(2025, 1, 13)], "x": [2]}


@pytest.mark.parametrize("days", [("28.02.25", "13.03.25"), ("13/01/2025", "01/14/2025")])
def test_no_order_of_day_month_and_year_is_guessed(work, days):
    path = saved(work, "day,x\n" + "".join(f"{day},1\n" for day in days))
    assert rows_read(path)["day"] == list(days)
    with pytest.raises(shc.InputError, match="cannot choose rows"):
        rows_read(path, latest="day")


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


HEADER = "id,a,b\n"
LINES = [f"c{n},{n},{2 * n}\n" for n in range(1, 31)]
ROWS = "".join(LINES)
TABLE = {"id": [f"c{n}" for n in range(1, 31)], "a": [*range(1, 31)], "b": [*range(2, 62, 2)]}


@pytest.mark.parametrize("place", [0, 1, 17, 30])
@pytest.mark.parametrize(
    "stray",
    [
        "c,1",
        ",465,930,Grand total",
        "Total,465,930",
        "Subtotal,3,6",
        "All customers,465,930",
        ",kg,kg",
        "Who?,How far do you agree with claim 1?,And with claim 2?",
        "id,b,a",
        "Source: our shop,,",
        "# the end",
        ",,930",
    ],
)
def test_a_stray_row_is_named_wherever_it_stands_and_the_advice_works(work, stray, place):
    lines = ["# Example shop\n", "\n", HEADER, *LINES[:place], stray + "\n", *LINES[place:]]
    path = saved(work, "".join(lines))
    with pytest.raises(shc.InputError, match=f"Line {place + 4} of") as refusal:
        rows_read(path)
    assert stray in str(refusal.value)
    skip = json.loads(re.search(r"input\.csv\.skip=(\[.*\])", str(refusal.value))[1])
    assert rows_read(path, csv={"skip": skip}) == TABLE


@pytest.mark.parametrize("place", [0, 23, 40])
@pytest.mark.parametrize("spell", [str, lambda n: f"Ann {chr(65 + n % 26)}{chr(65 + n // 26)}"])
def test_subtotals_and_footers_are_named_among_numbers_and_names(work, spell, place):
    lines = [f"{spell(n)},{'NS'[n % 2]},{n % 7}.5\n" for n in range(40)]
    for stray in ("North Total,,3", ",Subtotal,3", "Average,,3.1", "Page 1 of 2,,"):
        path = saved(
            work, "".join(["who,region,x\n", *lines[:place], stray + "\n", *lines[place:]])
        )
        with pytest.raises(shc.InputError, match=f"Line {place + 2} of"):
            rows_read(path)
    path = saved(work, "".join(["who,region,x\n", *lines, "Total Wine,N,3\n", "Ann Lee,,3\n"]))
    assert rows_read(path)["who"][-2:] == ["Total Wine", "Ann Lee"]


@pytest.mark.parametrize("stray", ["Total,6,12", ",kg,kg"])
def test_a_stray_row_is_named_in_a_short_part_too(work, stray):
    saved(work, HEADER + ROWS, "a.csv")
    saved(work, "".join([HEADER, *LINES[:3], stray]), "b.csv")
    with pytest.raises(shc.InputError, match=r"Line 5 of .*b\.csv"):
        rows_read(work.table)


@pytest.mark.parametrize("place", [0, 17, 30])
@pytest.mark.parametrize("rule", ["---,---,---", ",-,-", "==,==,=="])
def test_a_rule_of_dashes_is_no_row(work, rule, place):
    lines = [HEADER, *LINES[:place], rule + "\n", *LINES[place:]]
    assert rows_read(saved(work, "".join(lines))) == TABLE


@pytest.mark.parametrize("stray", ["c,1", "Who,What,When"])
def test_lines_are_counted_as_an_editor_counts_them(work, stray):
    content = HEADER + '"two\nlines",1,2\n\n,,\n' + HEADER + ROWS * 2500 + stray + "\n" + ROWS
    with pytest.raises(shc.InputError, match=r"Line 75007 of.*\n.*\n.*skip=\[-31\]"):
        rows_read(saved(work, content))


def test_three_header_rows_are_skipped_by_number_and_again_by_update(work, no_stability):
    header, *lines = mixed_rows().to_pandas().to_csv(index=False).splitlines(keepends=True)
    wordings = [",".join(f"{word} {name}" for name in header.split(",")) for word in ("How", "Id")]
    path = saved(work, "".join([header, *wordings, *lines]))
    with pytest.raises(shc.InputError, match=r"(?s)second header.*skip=\[2, 3\]"):
        work.run(4, input_path=path)
    run = work.run(4, input_path=path, input_csv={"skip": [2, 3]})
    assert run.summary["rows"] == 600 and "2 lines in input.csv.skip" in run.summary["notes"][-1]
    assert work.update(input_path=path).status == "unchanged"
    saved(work, "".join([header, *wordings, *lines[1:]]))
    assert work.update(input_path=path).summary["rows"] == 599


@pytest.mark.parametrize("row", ["c31,unknown,refused", "Ann Lee,unknown,unknown", "Ann,,"])
def test_a_row_without_answers_is_no_stray(work, row):
    rows = "".join(f"c{n},{n},{n * n}\n" for n in range(99))
    read = rows_read(saved(work, HEADER + rows + row))
    assert (read["id"][-1], read["a"][-2:]) == (row.split(",")[0], [98, None])


@pytest.mark.parametrize("start", ["", "\ufeff"])
@pytest.mark.parametrize("place", [0, 12, 30])
def test_files_joined_with_cat_are_one_table(work, place, start):
    parts = (start + HEADER + "".join(lines) for lines in (LINES[:place], LINES[place:]))
    assert rows_read(saved(work, "".join(parts))) == TABLE


def test_skipped_lines_are_noted(work, no_stability):
    text = mixed_rows().to_pandas().to_csv(index=False)
    path = saved(work, "Customers\n" + text + text.partition("\n")[0])
    assert work.run(4, input_path=path).summary["notes"][-1] == (
        f"Skipped: 1 line above the table in {path}, "
        f"1 line of dashes or a repeated header in {path}."
    )


@pytest.mark.parametrize("delimiter", ",;")
def test_only_the_first_part_needs_the_header(work, delimiter):
    for part in range(3):
        text = ("" if part else HEADER) + "".join(LINES[10 * part : 10 * part + 10])
        saved(work, text.replace(",", delimiter), f"part-{part}.csv")
    assert rows_read(work.table) == TABLE


def test_a_header_that_is_one_field_short(work):
    named_rows = "".join(f'"{n}",{line}' for n, line in enumerate(LINES, 7))
    assert rows_read(saved(work, HEADER + named_rows)) == {"column0": [*range(7, 37)]} | TABLE
    assert rows_read(saved(work, HEADER + ROWS.replace("\n", ",\n")), [*TABLE]) == TABLE


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (HEADER + "c,1,2\n" + "c,1,2,3\n" * 30, "Line 1 of"),
        ("```csv\n" + HEADER + ROWS + "```\n", "Line 33 of"),
        (HEADER + 'c,1,"2\n' + ROWS, "Line 2 of.*quote"),
        (HEADER + ROWS * 3000 + 'c,1,"2\n' + ROWS, "Line 90002 of.*quote"),
        (HEADER, "no rows"),
        ("\n\n", "no rows"),
        ("", "no rows"),
    ],
    ids=range(7),
)
def test_a_file_that_holds_no_table_is_refused(work, content, cause):
    with pytest.raises(shc.InputError, match=cause):
        rows_read(saved(work, content))


def limited(kind, size):
    return {"preexec_fn": lambda: resource.setrlimit(kind, (size, size))}


def test_a_full_disk_is_not_the_fault_of_the_file(work):
    path = saved(work, HEADER + ROWS * 2000)
    limit = limited(resource.RLIMIT_FSIZE, 100_000)
    done = work.command("run", "--input", path, "--output", "store", **limit)
    assert done.returncode == 75 and "Mend" not in done.stderr, done.stderr


def test_a_small_file_needs_little_address_space(work):
    path = saved(work, mixed_rows().to_pandas().to_csv(index=False))
    options = ("-k", 4, "--set", "engine.workers=2", "--set", "cut.stability=false")
    limit = limited(resource.RLIMIT_AS, int(2.1 * 2**30))
    done = work.command("run", "--input", path, "--output", "store", *options, **limit)
    assert done.returncode == 0, done.stderr


def test_half_a_gzip_file_is_not_half_a_table(work):
    rows = "".join(f"{n},{n * n}\n" for n in range(50_000))
    packed = gzip.compress(f"a,b\n{rows}".encode())
    for lost_bytes in (4, 1000, 1001, 1002):
        with pytest.raises(shc.InputError, match=r"t\.csv\.gz"):
            rows_read(saved(work, packed[:-lost_bytes], "t.csv.gz"))


@pytest.mark.parametrize(
    "options", [{"decimal": ";"}, {"encoding": "x"}, {"sep": ";"}, {"skip": 0}]
)
def test_wrong_options(work, options):
    with pytest.raises(shc.ConfigError, match=r"input\.csv"):
        rows_read(saved(work, CLEAN), csv=options)
