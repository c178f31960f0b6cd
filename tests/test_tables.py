"""Tables as people save them, and what their columns are taken to mean."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from karush.tables import delimited
from karush.tables.cells import Findings
from karush.tables.column_types import make_plan
from karush.tables.dates import Dates, seconds_of
from karush.tables.encode import Categorical, ClassColumn, Numeric, Preparation
from karush.tables.model import encode_table
from karush.tables.number_format import NumberFormat
from karush.tables.read import from_frame, stream_table
from karush.tables.source import Source

CLEAN = """net weight,region,kind
1250.5,EU,a
-2.25,NA,b
,"Asia, east",a
4,EU,b
"""
#: One-hot regions (Asia, EU, NA) follow the weight, whose empty cell is the median.
ENCODED = [[1250.5, 0, 1, 0], [-2.25, 0, 0, 1], [4, 1, 0, 0], [4, 0, 1, 0]]
SEMICOLONS = CLEAN.replace(",", ";").replace("Asia;", "Asia,")


def plan_of(path, target="kind", told=None, **options):
    (table,) = stream_table(Source(path, **options), [target], others=True, whole=True)
    return make_plan(table, target, None, told or {})


def encoded(plan):
    how = Preparation(scale=False)
    features = [kind.learn(plan.table[name], how) for name, kind in plan.kinds.items()]
    return encode_table(features, plan.table, Findings()).tolist()


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (path := tmp_path / "data.csv").write_bytes(text.encode(encoding))
        return path

    return save


FORMS = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "title": 'Weights, by kind\n\nkind\n"Export of\ntoday",\n' + CLEAN,
    "excel's hint": "sep=;\n" + SEMICOLONS,
    "blank rows": CLEAN.replace("b\n", "b\n\n  \n,,\n"),
    "spaces": SEMICOLONS.replace(";", " ; ").replace("\n", " \n"),
    "names": CLEAN.replace("net weight,region,kind", '"Net\nWeight", REGION ,Kind'),
    "decimal comma": SEMICOLONS.replace("1250.5", "1.250,5").replace("2.25", "2,25"),
    "thousands": CLEAN.replace("1250.5", '"1,250.5"').replace("-2", "−2"),
    "n/a": CLEAN.replace("\n,", "\nn/a,"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "total": CLEAN + "1252.25,Total,x\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(saved, form):
    plan = plan_of(saved(FORMS[form]))
    assert encoded(plan) == ENCODED
    assert ClassColumn.learn(plan.table["kind"]).spellings == ("a", "b")


def test_other_formats_and_encodings(saved, tmp_path):
    frame = pd.read_csv(saved(CLEAN), keep_default_na=False, na_values=[""])
    frame.astype({"kind": "category"}).to_parquet(tmp_path / "data.parquet")
    assert encoded(plan_of(tmp_path / "data.parquet")) == ENCODED
    with pd.ExcelWriter(book := tmp_path / "data.xlsx") as writer:
        pd.DataFrame({"About": ["nothing"]}).to_excel(writer, sheet_name="notes")
        frame.to_excel(writer, sheet_name="one", startrow=2, index=False)
        frame.rename(columns={"kind": "sort"}).to_excel(writer, sheet_name="two", index=False)
    assert encoded(plan_of(book)) == encoded(plan_of(book, "sort", sheet="two")) == ENCODED
    with pytest.raises(ValueError, match=r"Sheets 'one', 'two' .* --sheet"):
        plan_of(book, "region")
    with pytest.raises(ValueError, match="--encoding utf-16"):
        plan_of(saved(CLEAN, "utf-16"))
    assert encoded(plan_of(saved(CLEAN, "utf-16"), encoding="utf-16")) == ENCODED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("x,kind\n", "no rows of data"),
        ("1,2\n3,4\n", "has no header"),
        ("x,kinds\n1,a\n", "no column 'kind'. Did you mean 'kinds'"),
        ("x,x,kind\n1,2,a\n", "2 columns called 'x'"),
        ("x,kind\n1,a\n2,5,b\n", "Line 3 .* more cells"),
        ("x,kind\n1,a,,,,,,,,2\n2,b\n", "Line 2 .* more cells"),
        ("x,kind\n1\x002,a\n3,b\n", "Line 2 .* NUL"),
        ("x,kind\n1,a\n\ufeffx,kind\n3,b\n", "Line 3 .* repeats the header"),
        ("kind\na\nb\na\n", "the only column"),
        ("x;kind\n1,250;a\n3;b\n", "'1,250' in data row 1.* --decimal"),
        ("x;kind\n1,5;a\n3.5;b\n", "'3.5' in data row 2.* --decimal"),
        ("x,kind\n1,a\n2,b\nabout 3,a\n4,b\n", "'about 3' in data row 3.* --categorical 'x'"),
        ("x,kind\n" + "".join(f"{i} {'mg'[i % 2]},{i % 2}\n" for i in range(12)), "'0 m' in"),
        ("x,kind\n" + "".join(f"{i}.5,0\nunknown,1\nunknown,0\n" for i in range(30)), "'unknown'"),
        ("x,kind\n1,a\n2,a\n", "only one value"),
        ("x,kind\n1,a\n2,b\n3,c\n", "3 classes in 3 rows"),
        ("x,kind\n1,a\n1,b\n", "'x' is constant"),
    ],
)
def test_what_is_in_doubt_is_refused(saved, text, message):
    with pytest.raises(ValueError, match=message):
        plan_of(saved(text))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ('1,"b,a\n2,c,b\n', "never closed"),
        ('1,"b,a\n2,c,b\n3,5",a\n', "several rows, down to line 7"),
        ('1,"b,a\n\n2,"c, d",b\n', "several rows, down to line 7"),
        ('"1,b,a\n2,c,b"\n', "several rows, down to line 6"),
        ('1,b,"a\n"2",c,b\n', "several rows, down to line 6"),
        ('1,"b\n2,c"\n', "several rows, down to line 6"),
        ('1,"b,a"\n', "several cells"),
    ],
)
def test_a_stray_quote_is_refused_by_its_line(saved, rows, message):
    with pytest.raises(ValueError, match=f"Line 5 of .* opens a quote .*{message}"):
        plan_of(saved(f'Title\nx,note,kind\n0,"two, or\nmore lines",a\n{rows}'))


@settings(max_examples=150)
@given(st.sampled_from([1, 2, 4]), st.lists(st.integers(0, 999), min_size=1, max_size=4))
def test_no_quotes_lose_a_row_in_silence(tmp_path_factory, width, places):
    names, path = list("abcd"[:width]), tmp_path_factory.getbasetemp() / "quoted.csv"
    text = (",".join(["xy"] * width) + "\n") * 5
    for place in places:
        at = place % (len(text) - 1)
        text = f'{text[:at]}"{text[at:]}'
    path.write_text(f"{','.join(names)}\n{text}")
    try:
        (table,) = stream_table(Source(path), names, whole=True)
    except ValueError as error:
        assert str(error).startswith("Line ")  # noqa: PT017
    else:
        assert [len(cells.codes) for cells in table.values()] == [5] * width


def test_a_missing_number_matches_by_value(saved):
    for text, missing in ("-999.0", "-999"), ("-999", "-999.00"), ("inf", "inf"):
        for other in "", "n/a":  # which makes the column text
            path = saved(f"x,kind\n1.5,a\n{text},b\n2.5,b\n{other},a\n")
            plan = plan_of(path, number_format=NumberFormat(missing=(missing,)))
            assert encoded(plan) == [[1.5], [2], [2.5], [2]]


def test_numbers_are_read_exactly_and_by_a_late_decimal_mark(saved):
    x = np.random.default_rng(0).normal(size=60) * 1e-4
    plan = plan_of(saved("x,kind\n" + "".join(f"{v:.25f},{v > 0}\n" for v in x)))
    assert np.ravel(encoded(plan)).tolist() == x.tolist()
    plan = plan_of(saved("x;kind\n" + "1.250;a\n3;b\n" * 30 + "2,5;a\n"))
    assert encoded(plan) == [[1250], [3]] * 30 + [[2.5]]


def test_flags_settle_the_doubt(saved):
    path = saved("x;kind\n1,250;a\n3;b\n-999;a\nsome;b\n")
    for decimal, x in (",", 1.25), (".", 1250):
        plan = plan_of(path, number_format=NumberFormat(decimal, ("-999",), lenient=True))
        assert encoded(plan) == [[x], [3], [(x + 3) / 2], [(x + 3) / 2]]
    assert np.shape(encoded(plan_of(path, told={"x": Categorical}))) == (4, 4)


DATES = "%Y-%m-%d", "%d.%m.%Y", "%m/%d/%y %H:%M", "%d %b %Y", "%B %d, %Y", "%H:%M:%S"


def test_kinds_of_column(tmp_path):
    n, rng = 200, np.random.default_rng(0)
    days = pd.to_datetime(rng.integers(0, 50, n) * 90000, unit="s")
    columns = {
        "row": np.arange(n),
        "CustomerId": rng.permutation(n) * 37,
        "cents": rng.permutation(n) * 37,
        "paid": rng.permutation(n) * 37,
        "order no.": rng.permutation(n) * 37,
        **{form: days.strftime(form) for form in DATES},
        "remark": [f"remark number {i}" for i in range(n)],
        "ticket": [f"{i}" if i % 4 else f"PC {i}" for i in range(n)],
        "band": ["18_24", "25_34"] * (n // 2),
        "flag": ["1", ""] * (n // 2),
        "stray": ["oops", *rng.normal(size=n - 1)],
        "same": 1,
        "kind": rng.normal(size=n),
    }
    pd.DataFrame(columns).to_csv(path := tmp_path / "data.csv")
    plan = plan_of(path)
    assert plan.kinds == {
        "band": Categorical,
        "cents": Numeric,
        "flag": Categorical,
        "paid": Numeric,
        "stray": Numeric,
        **dict.fromkeys(DATES, Dates),
    }
    seconds = (days - pd.Timestamp(0)).total_seconds().to_numpy()
    for form in DATES[:-1]:
        found = seconds_of(plan.table[form], plan.date_formats[form], Findings())
        assert found.tolist() == (seconds if "%H" in form else seconds // 86400 * 86400).tolist()
    assert not plan.classifies
    assert plan.table["stray"].numbers(findings := Findings()).shape == (n,)
    assert findings.lines() == [
        "stray: not a number (taken as empty) in 1 row, such as 'oops' in data row 1."
    ]
    assert plan_of(path, "band").classifies
    assert not plan_of(path, "cents").classifies


def test_categories_match_exactly_and_else_loosely():
    feature, findings = Categorical("c", ("007", "AA", "Aa", "NA", "true")), Findings()
    frame = pd.DataFrame({"C": ["Aa", " AA ", True, 7.0, None, "aa", "new"]})
    X = feature.encode(from_frame(frame, ["c"], NumberFormat())["c"], findings)
    assert [row.nonzero()[0].tolist() for row in X.toarray()] == [[2], [1], [4], [0], [3], [], []]
    assert findings.lines() == ["c: an unknown category in 2 rows, such as 'aa' in data row 6."]


def test_a_column_without_a_name_is_found_again(saved):
    path = saved(CLEAN.replace("net weight", ""))
    assert list(plan_of(path).kinds) == ["region", "unnamed 1"]
    assert (
        next(stream_table(Source(path), ["unnamed 1", "region"]))["unnamed 1"].words[0] == "1250.5"
    )


def test_a_name_is_not_mistaken_for_another_that_is_wanted():
    with pytest.raises(ValueError, match="no column 'X'"):
        from_frame({"x": [1]}, ["x", "X"], NumberFormat())


def test_pieces_keep_row_numbers_the_decimal_mark_and_empty_cells(saved, monkeypatch):
    monkeypatch.setattr(delimited, "piece_rows", lambda width: 1)
    pieces = [table["x"] for table in stream_table(Source(saved("x;y\n1,5;a\n1,250;b\n")), ["x"])]
    assert [(*cells.rows, *cells.numbers(Findings())) for cells in pieces] == [(1, 1.5), (2, 1.25)]
    assert [table["x"].words for table in stream_table(Source(saved("x\n1\n\n2\n")), ["x"])] == [
        ["1"],
        [""],
        ["2"],
    ]


@pytest.mark.filterwarnings("ignore:.*too few cells")  # which a line break in a row rightly gives
@settings(max_examples=80)
@example([(22, "1\r"), (22, "1\r;"), (22, "")])
@given(st.lists(st.tuples(st.integers(0, 70), st.text(',;"\n\r\t .1ex\0', max_size=4)), max_size=4))
def test_any_edit_gives_finite_rows_or_a_message(tmp_path_factory, edits):
    text, path = CLEAN, tmp_path_factory.getbasetemp() / "edited.csv"
    for at, new in edits:
        text = text[:at] + new + text[at + 1 :]
    path.write_bytes(text.encode())
    try:
        assert np.isfinite(encoded(plan_of(path))).all()
    except ValueError as error:
        assert "edited.csv" in str(error) or "olumn" in str(error)  # noqa: PT017
