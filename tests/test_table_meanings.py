"""A column means the same in every form of file, in a data frame and in ONNX."""

import bz2
import csv
import gzip
import io
import json
import lzma
import sys
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import typer
from commands import run

import karush
from karush.cli import errors
from karush.cli import predict as predict_command
from karush.cli.main import main
from karush.cli.splits import Shuffled, copies_of
from karush.tables import column_types, delimited, workbook
from karush.tables.encode import Numeric
from karush.tables.number_format import NumberFormat
from karush.tables.read import from_frame

N = 90
RANDOM = np.random.default_rng(0)
A, B = RANDOM.uniform(1, 9, (2, N)).round(2)
FRAME = pd.DataFrame({"a": A, "b": B, "y": np.where(A > 5, "high", "low")})
CSV = FRAME.to_csv(index=False)


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(data, name="t.csv", **options):
    if isinstance(data, str | bytes):
        Path(name).write_bytes(data.encode() if isinstance(data, str) else data)
    elif name.endswith(".parquet"):
        pq.write_table(pa.table(data), name)
    else:
        (data.to_excel if name.endswith(".xlsx") else data.to_csv)(name, index=False, **options)
    return name


def fit(name, flags="--target y"):
    summary = json.loads(run(f"fit {name} -C 9 --gamma 1 --no-calibrate --json {flags}").stdout)
    return summary | {"by name": {column["name"]: column for column in summary["columns"]}}


def refusal(name, flags="--target y"):
    return run(f"fit {name} {flags}", 2).stderr


def predicted(name, flags=""):
    rows = csv.reader(io.StringIO(run(f"predict model.karush {name} {flags}").stdout))
    return [row[-1] for row in rows][1:]


def onnx_outputs(inputs, dtype=np.float64):
    proto = karush.to_onnx(karush.load("model.karush"), dtype=dtype)
    session = pytest.importorskip("onnxruntime").InferenceSession(proto.SerializeToString())
    return session.run(None, {name: np.asarray(cells) for name, cells in inputs.items()})


def assert_is_the_frame(summary):
    assert (summary["rows"], summary["classes"]) == (N, ["high", "low"])
    centres = [column["centre"] for column in summary["columns"]]
    assert centres == pytest.approx([A.mean(), B.mean()])


def lines(form):
    return "".join(form.format(*row, n=n) + "\n" for n, row in enumerate(FRAME.to_numpy(), 1))


ARFF = """% a note
@RELATION r
@attribute 'a' real
@attribute b real
@attribute y {high,low}
@data
"""
FORMS = {
    "t.csv.gz": gzip.compress(CSV.encode()),
    "t.csv.bz2": bz2.compress(CSV.encode()),
    "t.xz": lzma.compress(CSV.encode()),
    "aligned.txt": FRAME.to_string(index=False),
    "r.txt": '"a" "b" "y"\n' + lines('"{n}" {} {} "{}"'),
    "r.tsv": "a\tb\ty\n" + lines("row{n}\t{}\t{}\t{}"),
    "t.arff": ARFF + "% more\n\n" + lines("{}, {}, '{}' % row {n}"),
    "units.csv": "a,b,y\nkg,m/s,label\n,,class\n" + lines("{},{},{}"),
    "footnote.csv": "y,a,b\n" + lines("{2},{0},{1}") + "Source: a survey,,\n",
    "sum.csv": CSV + f"{A.sum()},{B.sum()},low\n",
    "averages.csv": "id,a,b,y\n" + lines("{n},{},{},{}") + "Total,1,1,low\nMean,5,5,low\n",
    "no-labels.csv": CSV + "1,2,?\n2,3,NULL\n3,4,#DIV/0!\n",
    "money.csv": "a,b,y\n" + lines("${},CHF {},{}"),
    "tabs.arff": ARFF + lines("{}\t{}\t{}"),
    "numpy.txt": "# a b y\n" + lines("{} {} {}"),
    "numpy.csv": "# a,b,y\n" + lines("{},{},{}"),
    "r-labels.csv": '"a","b","y"\n' + lines('{},{},"{}"') + "1,2,NA\n" * 3,
    "dash-units.csv": "a,b,y\nkg,1,-\n" + lines("{},{},{}"),
    "first-sum.csv": f"a,b,y\n{A.sum()},{B.sum()},low\n" + lines("{},{},{}"),
    "sum-and-more.csv": CSV + f"{A.sum()},{B.sum()},Summe\n5,5,Mittelwert\n",
    "mean.csv": CSV + f"{A.mean():.2f},{B.mean():.2f},Average\n{A.max()},{B.max()},Max\n",
    "blank-labels.csv": CSV + "1,2,(blank)\n2,3,(null)\n3,4,??\n",
    "european.csv": "a;b;y\n" + lines("{} €;{} kg;{}").replace(".", ","),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_model(name):
    assert_is_the_frame(fit(saved(FORMS[name], name)))
    rows = {"a": [2, 8], "b": [5, 5]}
    assert karush.load("model.karush").predict(rows).tolist() == ["low", "high"]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("t.json", FRAME.to_json(orient="records"), "is JSON"),
        ("t.txt", FRAME.to_json(orient="records", lines=True), "is JSON"),
        ("t.csv", FRAME.to_html(), "is HTML"),
        ("t.csv", gzip.compress(CSV.encode()), "compressed with gzip. Decompress it first"),
        ("t.xlsx", b"\xd0\xcf\x11\xe0 old", "binary or encrypted Excel"),
        ("t.txt", "1 1:2\n0 1:3\n", "is LIBSVM text"),
        ("t.csv.gz", gzip.compress(CSV.encode())[:99], "t.csv.gz cannot be decompressed"),
        ("t.csv.bz2", CSV, "t.csv.bz2 cannot be decompressed"),
        ("t.arff", ARFF + "{0 1, 2 low}\n", "sparse ARFF"),
        ("t.arff", ARFF + "1,2,low\n1,high\n", "Line 8 of t.arff has fewer cells"),
        ("t.csv", CSV + "3,low\n", "Line 92 of t.csv has fewer cells than the header's 3"),
        ("t.csv", CSV.replace("\n", ",\n") + "3,low,\n", "Line 92 of t.csv has fewer cells"),
        ("t.csv", lines("{},{},{}"), "--no-header"),
        ("t.csv", "a;y\n1.250;p\n2.500;q\n", "--decimal"),
        (
            "t.csv",
            "a,b,y\n0.5,950,p\n1,870,q\n2,720,p\n3,1.250,q\n",
            "group thousands in column 'b'",
        ),
        ("t.csv", "a,y\n" + lines("${0},{2}") + "€3,low\n" * 2, "holds numbers, but not"),
        ("t.csv", "a,y\n" + lines("{0}k,{2}") + "950,low\n", "holds numbers, but not"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_what_cannot_be_read_is_named(name, data, message):
    assert message in refusal(saved(data, name))


@pytest.mark.filterwarnings("default:.*too few cells")
def test_a_stray_short_row_is_not_learned_from_and_more_need_a_flag():
    assert fit(saved("y,a,b\n" + 2 * lines("{2},{0},{1}") + "low,99\n"))["rows"] == 2 * N
    assert "too few cells, the first on line 182" in run("predict model.karush t.csv").stderr
    saved("a,b,id\n8,5\n")
    result = run("predict model.karush t.csv --lenient")
    assert result.stdout.split() == ["y", "high"]
    assert "1 row with too few cells, the first on line 2" in result.stderr


def test_subtotals_are_left_out_but_a_category_called_so_is_not():
    halves = [FRAME[:45].assign(c="east"), FRAME[45:].assign(c="west")]
    sums = [[*half[["a", "b"]].sum(), "low", f"{half.c.iloc[0]} Total"] for half in halves]
    rows = [*halves[0].to_numpy(), sums[0], *halves[1].to_numpy(), sums[1]]
    assert fit(saved(pd.DataFrame(rows, columns=list("abyc"))))["rows"] == N
    assert fit(saved(FRAME.assign(c=["none"] * 80 + ["total", "subtotal"] * 5)))["rows"] == N


@pytest.mark.parametrize("name", ["t.data", "t.xlsx"])
def test_columns_without_a_header_go_by_their_order(name):
    frame = FRAME[["y", "a", "b"]]
    assert_is_the_frame(fit(saved(frame, name, header=False), "--no-header --target 1"))
    expected = karush.load("model.karush").predict(FRAME[["a", "b"]].to_numpy()).tolist()
    assert (expected == FRAME.y).mean() > 0.95
    assert predicted(name) == predicted(saved(FRAME[["a", "b"]], header=False)) == expected
    assert "has 1 columns and no header" in run(f"predict model.karush {saved('1')}", 2).stderr
    fit(saved(frame))
    assert predicted(name, "--no-header") == expected


def test_a_cell_of_data_is_not_taken_for_a_name():
    name = saved("6,2.5,0\n3,1.5,1\n" + "4,3.5,0\n5,0.5,1\n" * 9)
    assert "--no-header" in refusal(name, "--target 3")
    assert "--no-header" in refusal(saved(lines("{},{},{}")), "--target low")
    assert_is_the_frame(fit(saved(FRAME.set_axis(range(3), axis=1)), "--target 2"))
    assert "more than once" in refusal(name, "--target 0 --target 2")


@pytest.mark.parametrize(("mark", "separator"), [(".", ";"), (",", "\t")])
def test_thousands_are_read_as_they_were_in_training(mark, separator):
    rents = (A * 200).round()
    frame = FRAME.assign(a=[f"{rent:,.0f}".replace(",", mark) for rent in rents]).drop(columns="b")
    assert fit(saved(frame, sep=separator))["by name"]["a"]["centre"] == pytest.approx(rents.mean())
    assert predicted(saved(f'a\n"1{mark}500"\n')) == ["high"]
    assert karush.load("model.karush").predict({"a": [f"1{mark}500"]}).tolist() == ["high"]


def test_percentages_are_fractions_and_brackets_are_negative():
    summary = fit(saved("a,b,y\n" + lines("{}%,(${}),{}")))
    centres = [column["centre"] for column in summary["columns"]]
    assert centres == pytest.approx([A.mean() / 100, -B.mean()])
    assert predicted(saved("a,b\n8%,-$5\n0.02,-5\n")) == ["high", "low"]
    saved("a,b\n8%,€5\n")
    assert "'€5'" in run("predict model.karush t.csv", 2).stderr


@pytest.mark.parametrize(
    ("form", "factor"),
    [
        *[(form, 1) for form in ("R{}", "TZS {}", "{} руб.", "${} USD", "{} €/m²", "{} sq ft")],
        *[(form, -1) for form in ("{}-", "–{}", " $ ({}) ", "({}) €")],
        ("%{}", 0.01),
    ],
)
def test_an_amount_is_read_however_its_sign_and_unit_are_written(form, factor):
    frame = FRAME.assign(a=[form.format(f"{a:.2f}") for a in A])
    assert fit(saved(frame))["by name"]["a"]["centre"] == pytest.approx(factor * A.mean())
    assert (karush.load("model.karush").predict(frame) == FRAME.y).mean() > 0.95


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["$245,000", "$1,250"], [245000, 1250]),
        (["1.250 €", "2.500 €"], [1250, 2500]),
        (["$3.459", "$3.999"], [3.459, 3.999]),
        (["₹12,34,567", "₹66,500"], [1234567, 66500]),
        ([" $ -   ", " $ 2.50 "], [0, 2.5]),
        (["CHF 12.–", "CHF 2.50"], [12, 2.5]),
        (["120", "135", "150", "142.125"], [120, 135, 150, 142.125]),
    ],
)
def test_marks_that_group_digits_are_told_from_decimal_ones(cells, values):
    frame = FRAME[:80].assign(a=np.resize(cells, 80)).drop(columns="b")
    assert fit(saved(frame))["by name"]["a"]["centre"] == pytest.approx(np.mean(values))


def test_clean_tables_are_not_second_guessed():
    random, rows = np.random.default_rng(0), np.arange(N)
    frame = FRAME.assign(
        firm=["Total", *np.resize(["p", "q"], N - 1)],
        service=np.resize(["< 1 year", "10+ years", *(f"{n} years" for n in range(1, 10))], N),
        diagnosis=[f"F{30 + row % 12}.1{row % 2}" for row in rows],
        index=random.integers(20, 90, N),
        user=random.integers(0, 70, N),
        modelYear=rows,
    )
    summary = fit(saved(frame, sep=";", decimal=","))
    kinds = [summary["by name"][name]["kind"] for name in frame.columns[3:]]
    assert (summary["rows"], kinds) == (N, ["categorical"] * 3 + ["numeric"] * 3)
    assert fit(saved("a,y\n" + "1,p\n-1,q\n" * 5 + "1,p\n1,p\n-1,q\n"))["rows"] == 13
    quoted = FRAME.assign(y=np.resize(["NA", "EU", "AS"], N))
    assert fit(saved(quoted, quoting=csv.QUOTE_NONNUMERIC))["classes"] == ["AS", "EU", "NA"]
    assert_is_the_frame(fit(saved(FRAME.set_axis([2000, 2005, 2012], axis=1)), "--target 2012"))
    numbered = FRAME.assign(c=A * B).set_axis([0, 1, "high", 2], axis=1)
    assert fit(saved(numbered), "--target high")["rows"] == N


def test_numbers_that_group_rows_are_set_aside_or_named():
    groups = np.repeat(np.random.default_rng(0).choice(9999, N // 3, replace=False), 3)
    frame = FRAME.assign(y=groups % 2, patientid=groups, loan_no=groups, case=groups, x=groups)
    summary = fit(saved(frame))
    assert list(summary["set_aside"]) == ["case", "loan_no", "patientid"]
    assert summary["choices"][0]["value"] == "new patientid"
    split = fit(saved(frame[["a", "x", "y"]]))["choices"][0]
    assert split["why"].startswith("x: each value has only one target")


def cars(seed, n=600):
    """Thirty models, each with its own power, weight, seats and price."""
    random = np.random.default_rng(seed)
    specifications = {"power": (60, 300), "weight": (900, 2300), "seats": (2, 8), "y": (9, 99)}
    models = pd.DataFrame(
        {name: random.integers(*ends, 30) for name, ends in specifications.items()}
    )
    frame = models.assign(model=[f"m{k}x" for k in range(30)]).sample(
        n, replace=True, random_state=seed
    )
    km = random.normal(size=n)
    return frame.assign(km=km, y=frame.y - 5 * km)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("flags", ["", "--drop model"])
def test_the_attributes_of_a_category_make_no_group(seed, flags):
    summary = fit(saved(cars(seed)), f"--target y {flags}")
    assert summary["choices"][0]["value"] == "at random"
    assert any(note.startswith("model: ") and "--group" in note for note in summary["notes"])


def test_individuals_with_fixed_attributes_are_groups_under_their_own_column():
    frame = cars(0)
    numbered = frame.drop(columns="model").assign(g=frame.index + 501)
    named = frame.drop(columns="model").assign(pt_id=frame.index**3)
    forms = [
        ("model", frame[:200]),
        ("model", frame.sort_index()),
        ("g", numbered),
        ("pt_id", named),
    ]
    for name, form in forms:
        split = fit(saved(form))["choices"][0]
        assert split["value"] == f"new {name}"
        assert split["why"].endswith("the same values of it, give --shuffle")
    assert fit(saved(frame.drop(columns="model")))["choices"][0]["value"] == "at random"


def test_a_quantity_in_steps_of_one_is_kept_and_row_numbers_are_not():
    steps = np.arange(N)
    summary = fit(
        saved(FRAME.assign(temperature=20 + steps, dose_mg=steps, rec=steps, y=steps / 5))
    )
    assert list(summary["by name"]) == ["a", "b", "dose_mg", "temperature"]
    assert "--numeric" in summary["set_aside"]["rec"]


DAYS = pd.Timestamp("2000-01-01") + pd.to_timedelta(RANDOM.permutation(900)[:N], unit="D")
SECONDS = (DAYS - pd.Timestamp(0)).total_seconds().to_numpy()


@pytest.mark.parametrize(
    ("form", "told"),
    [
        *[(form, True) for form in ("%d%m%Y", "%y%m%d", "%Y%m%d%H%M%S", "%a %d %b %Y")],
        *[(form, False) for form in ("%d%b%Y", "%d%b%Y:%H:%M:%S", "%A, %B %d, %Y", "%A, %d %B %Y")],
    ],
)
def test_dates_in_the_given_format_or_a_plain_one_are_dates_on_every_route(form, told):
    counts = np.arange(N) % 28 + 101  # which, with zeros before them, are days of January 2000
    frame = FRAME.assign(on=DAYS.strftime(form).str.upper(), b=counts, y=DAYS.day_of_week > 3)
    frame = frame.assign(a=(A * 11111).round())
    found = fit(saved(frame), "--target y" + f" --date-format '{form}'" * told)["by name"]
    assert [found[name]["kind"] for name in ("a", "b", "on")] == ["numeric", "numeric", "dates"]
    assert found["on"]["fill"] == np.median(SECONDS)
    model, read = karush.load("model.karush"), pd.read_csv("t.csv")  # which drops leading zeros
    expected = model.transform(frame.assign(on=DAYS))
    np.testing.assert_array_equal(model.transform(read), expected)
    np.testing.assert_array_equal(model.transform(read.reindex(range(N + 1)))[:N], expected)
    labels = onnx_outputs({"a": frame.a, "b": 1.0 * counts, "on": SECONDS})[0].tolist()
    assert predicted("t.csv") == list(map(str, labels)) == list(map(str, model.predict(read)))


def test_the_given_format_orders_the_rows_and_iso_dates_may_stand_among_it():
    frame = FRAME.assign(on=DAYS.strftime("%d%m%Y"), y=np.where(A > 5, "high", "low"))
    frame.loc[np.sort(SECONDS)[-18] <= SECONDS, "y"] = "late"
    summary = fit(saved(frame), "--target y --date-format %d%m%Y --time on --drop on")
    assert summary["held_out"]["results"]["this SVM"]["accuracy"] == 0
    mixed = np.where(A > 3, DAYS.strftime("%Y-%m-%d"), DAYS.strftime("%m/%d/%Y"))
    found = fit(saved(FRAME.assign(on=mixed)), "--target y --date-format %m/%d/%Y")["by name"]["on"]
    assert (found["fill"], found["scale"]) == pytest.approx((np.median(SECONDS), SECONDS.std()))
    saved(FRAME.assign(on=mixed, off=DAYS.strftime("%d.%m.%Y")))
    aside = fit("t.csv", "--target y --date-format %d.%m.%Y")["set_aside"]
    assert aside["on"].endswith("which --date-format does not read")


@pytest.mark.parametrize(
    ("form", "message"),
    [
        *[(form, "reads no column. Column 'on' has") for form in ("%m/%d/%Y", "dd/mm/yyyy", "%y")],
        *[(form, "is not a format of dates") for form in ("%d/%m/%Y %H:%m", "%Q")],
    ],
)
def test_a_format_that_reads_no_column_is_refused(form, message):
    name = saved(FRAME.assign(on=DAYS.strftime("%d/%m/%Y"), b=(10 * B).round()))
    assert message in refusal(name, f"--target y --date-format '{form}'")


@pytest.mark.parametrize("n_large", [1, 5])
def test_a_target_in_two_units_loses_no_row_unasked(n_large):
    cells = [f"${100 * a:.1f}K" for a in [*A, *B]][n_large:] + [f"$1.{k}M" for k in range(n_large)]
    name = saved(pd.DataFrame({"a": [*A, *B], "y": cells}))
    assert f"not in the same unit in {n_large} row" in refusal(name)
    assert fit(name, "--target y --lenient")["rows"] == 2 * N - n_large


def test_a_column_that_cannot_be_learned_is_told_the_cause():
    assert "where it is empty are left out" in refusal(
        saved(FRAME.assign(y=np.where(A > 5, "x", "")))
    )
    assert "only one value" in refusal(saved(FRAME.assign(y=np.where(A > 5, "True", "TRUE"))))
    name = saved(FRAME.assign(y=[f"{a:.2f}".replace(".", ":") for a in A]))
    for flags in "--target y", "--target y --task regression":
        assert "one plain number" in (message := refusal(name, flags))
        assert "--task" not in message
    heights = [f"{4 + row % 3}'{row // 3 % 12}\"" for row in range(N)]
    assert "no cell that can be read as a number" in refusal(saved(FRAME.assign(b=heights)))


def test_a_code_among_a_few_values_is_clipped_and_a_second_peak_of_a_target_is_not():
    found = fit(saved(FRAME.assign(b=np.append(99, np.arange(N - 1) % 5 + 1))))["by name"]["b"]
    assert (found["clipped"], found["high"]) == (True, 5)
    columns = {"peaks": np.where(A > 8.5, 1000 * A, A), "code": np.where(A > 8.5, -999, A)}
    table = from_frame(columns, list(columns), NumberFormat())
    assert [Numeric.learn_target(cells).clipped for cells in table.values()] == [False, True]


def test_lists_may_be_a_matrix_and_ragged_ones_are_set_aside():
    ragged = [[a] * (1 + row % 2) for row, a in enumerate(A)]
    columns = {"e": np.c_[A, B].tolist(), "ragged": ragged, "y": FRAME.y}
    assert list(fit(saved(columns, "t.parquet"))["set_aside"]) == ["ragged"]
    assert karush.load("model.karush").predict({"e": np.c_[A, B]}).tolist() == predicted(
        "t.parquet"
    )


def test_arrow_tables_and_onnx_know_the_categories_of_the_file():
    days = pd.to_datetime(A.round(), unit="D", utc=True)
    fit(saved(FRAME.assign(a=days), "t.parquet"))
    found = karush.load("model.karush").predict(pq.read_table("t.parquet"))
    assert found.tolist() == predicted("t.parquet")
    fit(saved(FRAME.assign(a=np.where(A > 5, "NA", "EU"))))
    frame = pd.read_csv("t.csv")  # which makes NA empty
    inputs = {"a": frame.a.fillna("").astype(object), "b": B}
    assert onnx_outputs(inputs)[0].tolist() == FRAME.y.tolist()


def test_kept_spaces_and_decimals_are_unchanged():
    fit(saved(CSV))
    saved('a,b,id\n1,2, x\n1,2,"a, ""b"" "\n')
    assert run("predict model.karush t.csv --keep id").stdout.splitlines()[1] == " x,low"
    saved({"a": [1], "b": [2], "id": [Decimal("0.00000000")]}, "t.parquet")
    assert "0.00000000,low" in run("predict model.karush t.parquet --keep id").stdout


def test_codes_identifiers_and_years():
    rows = np.arange(N)
    frame = FRAME.assign(
        zip=[f"{code:05}" for code in np.where(rows < 60, 90210 + rows % 3, 501 + rows % 3)],
        patient_id=1000 + rows // 3,
        visitId=[f"V{row // 2}" for row in rows],
        subject=rows // 5,
        shop_id=rows % 4,
        year=1930 + rows,
        age=rows,
    )
    pd.concat([frame[:50], frame[50:].reset_index(drop=True)]).to_csv("t.csv")
    summary = fit("t.csv")
    assert summary["set_aside"] == dict.fromkeys(
        ["patient_id", "subject", "unnamed 1", "visitId"], "an identifier"
    )
    assert summary["by name"]["zip"]["levels"][:2] == ["00501", "00502"]
    kinds = [summary["by name"][name]["kind"] for name in ("shop_id", "year", "age")]
    assert kinds == ["categorical", "numeric", "numeric"]


def test_typed_columns_keep_their_types():
    columns = {
        "a": [Decimal(f"{a:.3f}") for a in A],
        "commas": [f"{b:.1f}".replace(".", ",") for b in B],
        "narrow": np.where(np.arange(N) % 9, B, -999.9).astype(np.float32),
        "wait": pd.to_timedelta(B, unit="h"),
        "shop": pa.array(["1", "2", "3"] * (N // 3)).dictionary_encode(),
        "y": [label.encode() for label in FRAME.y],
    }
    summary = fit(saved(columns, "t.parquet"), "--target y --missing -999.9")
    found = summary["by name"]
    assert summary["classes"] == ["high", "low"]
    assert found["a"]["centre"] == pytest.approx(A.mean())
    assert found["narrow"]["low"] >= 1
    assert found["wait"]["centre"] == pytest.approx(3600 * B.mean())
    assert found["shop"]["levels"] == ["1", "2", "3"]
    frame = pd.read_parquet("t.parquet")
    expected = karush.load("model.karush").predict(frame).tolist()
    assert (
        predicted("t.parquet") == predicted(saved(frame.assign(a=A, commas=B.round(1)))) == expected
    )
    numbers = {"a": A, "commas": B.round(1), "narrow": frame.narrow, "wait": 3600 * B}
    inputs = {name: np.float32(cells) for name, cells in numbers.items()}
    assert (
        onnx_outputs(inputs | {"shop": frame.shop.astype(object)}, np.float32)[0].tolist()
        == expected
    )
    with pytest.raises(ValueError, match="'a' holds durations"):
        karush.load("model.karush").predict(frame.assign(a=frame.wait))
    assert fit("t.parquet", "--target wait")["task"] == "regression"
    FRAME.assign(b=pd.Categorical(np.arange(N) % 2 + 7)).to_parquet("t.parquet")
    assert fit("t.parquet")["by name"]["b"]["levels"] == ["7", "8"]


def test_a_list_of_numbers_is_so_many_features():
    matrix = np.c_[A, B]
    frame = pd.DataFrame({"e": [*matrix[:-1].tolist(), None], "y": FRAME.y})
    assert fit(saved(frame, "t.parquet"))["features"] == 2
    model, matrix[-1] = karush.load("model.karush"), np.nan
    expected = onnx_outputs({"e": matrix})[0].tolist()
    assert (expected == FRAME.y).mean() > 0.95
    assert (
        predicted("t.parquet")
        == predicted(saved(frame))
        == model.predict(frame).tolist()
        == expected
    )
    assert model.predict(pd.read_parquet("t.parquet", dtype_backend="pyarrow")).tolist() == expected
    with pytest.raises(ValueError, match="a list of 2 numbers"):
        model.predict({"e": [[1, 2, 3]]})


def test_true_and_false_are_one_and_zero():
    frame = FRAME.assign(a=A > 5, y=A > 5)
    forms = [frame, frame.astype({"a": int}), frame.assign(a=np.where(A > 5, "TRUE", "false"))]
    columns = [fit(saved(form))["columns"] for form in forms]
    assert columns[0] == columns[1] == columns[2]
    assert all(karush.load("model.karush").predict(form).tolist() == list(A > 5) for form in forms)
    mixed = pd.concat([frame[:40].astype(str), frame[40:].astype({"y": int}).astype(str)])
    summary = fit(saved(mixed))
    assert summary["classes"] == ["False", "True"]
    assert "it has 2 different values" in summary["why"]
    run("certify model.karush t.csv")
    words = FRAME.assign(b=["true", "false", "maybe"] * (N // 3))
    assert fit(saved(words))["by name"]["b"]["levels"] == ["false", "maybe", "true"]


def test_a_folder_of_parts_is_one_table_in_order_without_its_index():
    for number, rows in enumerate(np.array_split(np.arange(N), 11)):
        Path(folder := f"parts/shop=s{number // 6}").mkdir(parents=True, exist_ok=True)
        FRAME.iloc[rows].set_index(rows % 5).to_parquet(f"{folder}/part.{number}.parquet")
    Path("parts/_SUCCESS").touch()
    summary = fit("parts")
    assert summary["set_aside"] == {"__index_level_0__": "a stored index"}
    assert summary["by name"]["shop"]["levels"] == ["s0", "s1"]
    written = pd.read_csv(io.StringIO(run("predict model.karush parts --keep a").stdout))
    assert written.a.tolist() == A.tolist()
    Path("parts/_delta_log").mkdir()
    assert "is a Delta table" in refusal("parts")


@pytest.mark.parametrize("extreme", [-3.4e38, 9999])
def test_an_extreme_cell_does_not_flatten_its_column(extreme):
    a = np.append(extreme, A[1:])
    summary = fit(saved(FRAME.assign(a=a)))
    assert summary["by name"]["a"]["scale"] < 1.5 * A.std()
    assert any(note.startswith("a: far outside") for note in summary["notes"])
    assert onnx_outputs({"a": a, "b": B})[0].tolist() == predicted("t.csv")
    assert (predicted("t.csv") == FRAME.y).mean() > 0.95
    fit(saved(FRAME.assign(y=a)))
    np.testing.assert_allclose(np.float64(predicted("t.csv"))[1:], A[1:], atol=1)
    run("certify model.karush t.csv")
    fit(
        saved(
            "".join(f"{int(x > 5)} 1:{v} 2:{b} 3:1\n" for x, v, b in zip(A, a, B, strict=True)), "t"
        ),
        "",
    )
    labels = onnx_outputs({"X": np.c_[a, B, np.ones(N)]})[0]
    assert labels.tolist() == list(map(int, predicted("t")))
    assert (labels == (A > 5)).mean() > 0.9


def test_several_extreme_cells_are_clipped_and_a_skewed_column_is_not():
    skewed = np.exp(np.random.default_rng(0).normal(size=N))
    found = fit(saved(FRAME.assign(a=[1e9, -1e9, 1e7, 2e7, 3e8, *A[5:]], b=skewed)))["by name"]
    assert (found["a"]["low"], found["a"]["high"]) == (A[5:].min(), A[5:].max())
    assert (found["b"]["clipped"], found["b"]["scale"]) == (False, pytest.approx(skewed.std()))


@pytest.mark.parametrize("factor", [1000, 0.001])
def test_rows_in_another_unit_are_reported_by_column(factor):
    fit(saved(CSV))
    frame = FRAME.assign(b=B * factor)
    assert run(f"predict model.karush {saved(frame)}").stderr.startswith("WARNING: b: far outside")
    with pytest.warns(UserWarning, match="^b: far outside the training range .* in 90 rows"):
        karush.load("model.karush").predict(frame)


def test_onnx_reads_empty_cells_and_spellings_as_the_model_does():
    frame = FRAME.assign(b=np.where(B > 7, -999, B), c=["x ", "x", "z", "gone", "", "z"] * (N // 6))
    fit(saved(frame), "--target a --drop y --missing -999 --missing gone")
    outputs = onnx_outputs({"b": frame.b, "c": frame.c.astype(object)})
    np.testing.assert_allclose(outputs[0], karush.load("model.karush").predict(frame))


def test_odd_labels_are_named():
    dotted = FRAME.assign(y=FRAME.y + np.where(np.arange(N) < 30, ".", ""))
    assert "'high', 'high.', 'low', 'low.' differ only" in str(fit(saved(dotted))["notes"][0])
    for label, note in ("high*", "differ only"), ("unknown", "--missing unknown"):
        assert note in fit(saved(CSV + f"1,2,{label}\n" * 2))["notes"][0]
    for pair in ("null", "alternative"), ("-", "+"):
        assert fit(saved(FRAME.assign(y=np.where(A > 5, *pair))))["classes"] == sorted(pair)
    fit(saved(CSV))
    for command, status in ("report", 0), ("certify", 1):
        said = " ".join(run(f"{command} model.karush {saved(dotted)}", status).output.split())
        assert "a label that the model does not know in 30 rows, such as 'high.', 'low.'" in said


def test_copies_stay_on_one_side_of_every_split():
    X, y = np.tile(np.c_[A, B], (3, 1)), np.tile(np.arange(N) % 3, 3)
    rows = Shuffled.of(copies_of(X, y, []), y, seed=0)
    kept, held = rows.split(0.2)
    assert np.bincount(y[held]).tolist() == [18] * 3
    splits = [(kept[train], kept[test]) for train, test in rows.folds(200, 5, seed=0)]
    assert len(splits) == 5
    assert not any(set(one % N) & set(other % N) for one, other in [(kept, held), *splits])
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y})
    summary = json.loads(run(f"fit {saved(frame)} --target y -C 99 --gamma 999 --json").stdout)
    assert summary["held_out"]["results"]["this SVM"]["accuracy"] < 0.6
    # New rows of two flags will repeat the old ones too, so here each side needs every kind.
    flags = pd.DataFrame({"a": A > 5, "b": B > 5, "y": (A > 5) ^ (B > 5)})
    assert fit(saved(flags))["held_out"]["results"]["this SVM"]["accuracy"] == 1
    # And so will those of 64 cells, though the labels are noisy.
    rng = np.random.default_rng(0)
    (region, product), rates = rng.integers(0, 8, (2, 900)), rng.choice([0.1, 0.9], (8, 8))
    names, bought = np.array(list("ABCDEFGH")), rng.random(900) < rates[region, product]
    cells = pd.DataFrame({"region": names[region], "product": names[product], "y": bought})
    assert fit(saved(cells))["held_out"]["results"]["this SVM"]["accuracy"] > 0.8


def edited_workbook(edit, frame=FRAME):
    book = openpyxl.load_workbook(saved(frame, "t.xlsx"))
    edit(book.active)
    book.save("t.xlsx")
    return "t.xlsx"


def test_a_merged_cell_is_in_each_of_its_rows():
    FRAME.sort_values("y").set_index(["y", "b"]).to_excel("t.xlsx", merge_cells=True)
    assert_is_the_frame(fit("t.xlsx"))

    def two_rows_of_names(sheet):
        sheet.insert_rows(1)
        sheet["A1"], sheet["C1"] = "sizes", "y"
        sheet.merge_cells("A1:B1")
        sheet.merge_cells("C1:C2")

    assert_is_the_frame(fit(edited_workbook(two_rows_of_names)))


def test_error_cells_and_formulas_without_values_are_named():
    failed = FRAME.assign(b=np.where(B > 7, "#DIV/0!", B.astype(object)))
    assert "'#DIV/0!'" in refusal(saved(failed, "t.xlsx"))
    name = saved(FRAME.assign(c="=A2+1"), "t.xlsx")
    assert "Column 'c' of t.xlsx has a formula with no value" in refusal(name)
    assert_is_the_frame(fit(name, "--target y --drop c"))
    with zipfile.ZipFile(name) as book, zipfile.ZipFile("computed.xlsx", "w") as computed:
        for member in book.namelist():
            computed.writestr(member, book.read(member).replace(b"</f><v />", b"</f><v>3</v>"))
    assert fit("computed.xlsx")["set_aside"] == {"c": "constant"}


def test_blank_rows_and_totals_keep_predictions_in_line():
    fit(saved(CSV))
    expected = predicted("t.csv")
    found = predicted(edited_workbook(lambda sheet: sheet.insert_rows(4, 2)))
    assert found[:2] + found[4:] == expected
    assert predicted(saved(CSV + ",,\n" * 3)) == expected
    assert "row 91 is a total" in run(f"predict model.karush {saved(FORMS['sum.csv'])}").stderr


def test_limits(monkeypatch):
    far = edited_workbook(lambda sheet: sheet.parent.create_sheet().cell(1048576, 16384, "x"))
    assert_is_the_frame(fit(far))
    monkeypatch.setattr(workbook, "LARGEST_EXTENT", 1000)
    assert "limit is 1,000 cells" in refusal(edited_workbook(lambda sheet: sheet.cell(999, 1, 0)))
    monkeypatch.setattr(delimited, "LONGEST_ROW", 1000)
    assert "a line of over" in refusal(saved("a,y\n" + "1," * 600))
    monkeypatch.setattr(column_types, "MOST_CLASSES", 5)
    assert "looks like a regression" in refusal(saved(FRAME.assign(y=A.round())))
    with zipfile.ZipFile("bomb", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("model.json", bytes(2**26))
    with pytest.raises(ValueError, match="would inflate to 64 MB"):
        karush.load("bomb")


def test_running_out_of_memory_is_said(capsys):
    def exhaust():
        raise MemoryError

    assert errors.guarded(exhaust, failure=2) == 2
    assert capsys.readouterr().err.startswith("ERROR: Out of memory")


def test_kept_cells_are_copied_whole_however_the_output_is_batched(monkeypatch):
    run(f"fit {saved(CSV)} --target y -C 9 --gamma 1")
    texts = ["a\r=1", "b\r\nc", " 007", "1.50", "NA", "-1e-5", "+44 20", "-2+3", "+A1"]
    frame = FRAME[: len(texts)].assign(id=texts)
    whole = run(f"predict model.karush {saved(frame, 't.parquet')} --keep id --proba").stdout_bytes
    monkeypatch.setattr(predict_command, "_BATCH_CELLS", 4)
    saved(frame, lineterminator="\r\n")
    run("predict model.karush t.csv --keep id --proba -o out")
    with open("out", newline="") as file:
        rows = list(csv.reader(file))[1:]
    assert [row[0] for row in rows] == [*texts[:-2], "'-2+3", "'+A1"]
    expected = pd.read_csv(io.BytesIO(whole))["P(low)"]
    np.testing.assert_allclose([float(row[-1]) for row in rows], expected)


def test_a_console_that_lacks_a_letter_gets_its_code(monkeypatch):
    fit(saved(FRAME.rename(columns={"a": "é"})))
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "ascii"))
    assert main(["inspect", "model.karush"], standalone_mode=False) == 0
    assert rb"\xe9" in written.getvalue()


def test_arguments_are_not_expanded_on_windows(monkeypatch):
    monkeypatch.setattr(typer.Typer, "__call__", lambda self, **options: options)
    assert main() == {"windows_expand_args": False}


def test_a_new_model_votes_and_an_older_one_gives_the_most_probable_class():
    """The older file votes for b from x = 4.0, but b is the more probable only from 4.4."""
    x = np.arange(3, 6, 0.1)
    older = karush.load(Path(__file__).with_name("files") / "version2-table.karush")
    karush.save(older, "model.karush")
    probable = older.classes_[older.predict_proba({"x": x}).argmax(axis=1)].tolist()
    labels, _, decisions = onnx_outputs({"x": x})
    votes = np.where(decisions[:, 0] > 0, "b", "a").tolist()
    assert labels.tolist() == predicted(saved(pd.DataFrame({"x": x}))) == probable != votes
    assert older.decimal == ","
    run(f"fit {saved(FRAME.assign(y=A + B > 14))} --target y --drop b -C 1 --gamma 1 --balanced")
    labels, probabilities, decisions = onnx_outputs({"a": A})
    assert labels.tolist() == (decisions[:, 0] > 0).tolist() != (probabilities[:, 1] > 0.5).tolist()
    assert karush.load("model.karush").predict(FRAME).tolist() == labels.tolist()
    assert predicted("t.csv") == list(map(str, labels))


@pytest.mark.parametrize("backend", [None, "numpy_nullable", "pyarrow"])
def test_one_row_is_read_as_it_is_among_many(backend):
    rows = np.arange(N)
    frame = FRAME.assign(
        narrow=np.where(rows % 4, B, np.nan).astype(np.float32),
        count=rows % 7,
        flag=A > B,
        word=np.array(["p", None, " q", "NA"], object)[rows % 4],
        shop=pd.Categorical(np.array(["1", "2", "3"])[rows % 3]),
        day=pd.date_range("2020-01-01", periods=N, freq="31h", tz="Europe/Paris"),
    )
    fit(saved(frame, "t.parquet"))
    model = karush.load("model.karush")
    frame = frame.convert_dtypes(dtype_backend=backend)[:4] if backend else frame[:4]
    expected = model.transform(frame)
    for row, record in enumerate(frame.to_dict("records")):
        for one in frame[row : row + 1], [record], {name: [record[name]] for name in record}:
            np.testing.assert_allclose(model.transform(one), expected[[row]], atol=1e-6)
