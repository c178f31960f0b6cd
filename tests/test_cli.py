"""The karush command, from a file to a prediction."""

import io
import json
import shlex
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from problems import blobs
from sklearn.compose import make_column_transformer
from sklearn.datasets import dump_svmlight_file
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVR
from typer.testing import CliRunner

import karush
from karush.cli.main import main
from karush.tables import delimited, parquet

LABELS = np.array(["01", "<script>x</script>", "[red]NA, $^$"])


def run(command, status=0):
    result = CliRunner().invoke(main, shlex.split(command), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def read(text):
    return pd.read_csv(io.StringIO(text), dtype={"kind": str}, keep_default_na=False)


def make_frame(seed, n=120):
    X, y = blobs(seed, n, gap=4, classes=3)
    colour = np.random.default_rng(seed).choice(["red", "blue"], n)
    frame = pd.DataFrame(
        {"id": range(n), "size": 1000 * X[:, 0], "noise": X[:, 1], "colour": colour}
    )
    frame.loc[::10, "noise"] = np.nan
    return frame.assign(kind=LABELS[y], price=500 + 20 * X[:, 0] + 30 * (colour == "red"))


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """The summaries of a classifier and a regressor, in a folder that is the current one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("cli"))
        make_frame(0).to_csv("train.csv", index=False)
        make_frame(1).to_csv("new.csv", index=False)
        results = {
            target: run(
                f"fit train.csv --target {target} --drop {other} -o {target} --json --tune-rows 60"
            )
            for target, other in [("kind", "price"), ("price", "kind")]
        }
        assert [result.stderr for result in results.values()] == ["", ""]
        yield {target: json.loads(result.stdout) for target, result in results.items()}


pytestmark = pytest.mark.usefixtures("fitted")


def test_fit_makes_and_tells_its_choices(fitted):
    kind, price = fitted["kind"], fitted["price"]
    assert (kind["task"], price["task"]) == ("classification", "regression")
    assert kind["set_aside"] == {"id": "an identifier", "price": "dropped"}
    assert "a sample of 60 of the 96 rows" in kind["tuning"]["description"]
    assert kind["certificate"]["status"] == price["certificate"]["status"] == "optimal"
    accuracies = [each["accuracy"] for each in kind["held_out"]["results"].values()]
    assert min(accuracies[:2]) > 0.85
    assert accuracies[2] == pytest.approx(1 / 3)
    assert price["held_out"]["results"]["ridge regression"]["R²"] > 0.99
    assert json.loads(run("inspect kind --json").stdout) | {"output": "kind"} == kind
    assert all(label in run("inspect kind").stdout for label in LABELS)


def test_the_model_is_the_pipeline_that_one_would_write():
    run("fit train.csv --target price --drop kind -C 3 --gamma 0.2 -o fixed")
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    columns = make_column_transformer((numbers, ["size", "noise"]), (OneHotEncoder(), ["colour"]))
    train, new, y = make_frame(0), make_frame(1), make_frame(0).price.to_numpy()
    reference = make_pipeline(columns, SVR(C=3, gamma=0.2, tol=1e-6)).fit(
        train, (y - y.mean()) / y.std()
    )
    expected = reference.predict(new) * y.std() + y.mean()
    np.testing.assert_allclose(read(run("predict fixed new.csv").stdout).price, expected, atol=0.2)


def test_held_out_rows_are_not_learned_from():
    """A narrow kernel can only memorise, which is no help with labels drawn at random."""
    make_frame(0).assign(kind=np.random.default_rng(0).integers(2, size=120)).to_csv("random.csv")
    summary = json.loads(
        run("fit random.csv --target kind -C 1e4 --gamma 1e3 --no-calibrate --json").stdout
    )
    assert summary["held_out"]["results"]["this SVM"]["accuracy"] < 0.75
    assert read(run("predict model.karush random.csv").stdout).kind.equals(
        read(Path("random.csv").read_text()).kind
    )


def test_predictions_do_not_depend_on_the_files_form(monkeypatch):
    new, model = make_frame(1), karush.load("kind")
    expected = read(run("predict kind new.csv --proba").stdout)
    assert (expected.kind == new.kind).mean() > 0.85
    assert expected.kind.tolist() == model.predict(new).tolist()
    assert list(expected)[1:] == [f"P({label})" for label in model.classes_]
    np.testing.assert_allclose(expected.iloc[:, 1:], model.predict_proba(new), atol=1e-12)
    for reader in delimited, parquet:
        monkeypatch.setattr(reader, "piece_rows", lambda width: 25)
    other = new.drop(columns="kind").iloc[:, ::-1].rename(columns=str.upper)
    other.to_csv("other.csv", sep=";", decimal=",")
    other.to_parquet("other.parquet")
    for name in "other.csv", "other.parquet":
        result = run(f"predict kind {name} --proba --keep id -o out.csv")
        assert "noise: empty (taken as" in result.stderr
        assert "in 12 rows" in result.stderr
        written = read(Path("out.csv").read_text())
        assert written.pop("id").tolist() == list(range(120))
        pd.testing.assert_frame_equal(written, expected)


def test_one_row_with_an_unknown_category():
    Path("one.csv").write_text("size,noise,colour\n-4000,,green\n")
    result = run("predict kind one.csv --json")
    assert json.loads(result.stdout) == {"kind": "01"}
    assert "colour: an unknown category in 1 row, such as 'green'" in result.stderr
    with pytest.warns(UserWarning, match="unknown category"):
        karush.load("kind").predict(pd.read_csv("one.csv"))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit train.csv", "Give --target, the column to predict. The columns are 'id', 'size'"),
        ("fit train.csv --target kind --drop sise", "no column 'sise'. Did you mean 'size'?"),
        ("fit train.csv --target kind --task regression", "--task classification"),
        ("fit train.csv --target kind -o train.csv", "is an input"),
        ("fit train.csv --target price --drop kind --balanced", "--balanced weighs classes"),
        ("fit train.csv --target price --categorical PRICE", "'price' is the target"),
        ("fit train.csv --target kind --drop id --numeric ID", "Give 'id' one of"),
        ("fit train.csv --target kind -C -1 -C 1", "C"),
        ("predict kind short.csv -o untouched", "has no column 'colour'"),
        ("predict price new.csv --proba", "needs a calibrated classifier"),
        ("predict train.csv new.csv", "not a sound karush model"),
        ("inspect absent", "absent: No such file"),
    ],
)
def test_mistakes(command, message):
    Path("short.csv").write_text("size,noise\n1,2\n")
    assert message in run(command, 2).stderr
    assert not Path("untouched").exists()


@pytest.mark.parametrize("model", ["kind", "price"])
def test_certify(model, fitted):
    found = json.loads(run(f"certify {model} train.csv --json").stdout)["certificate"]
    assert found["primal"] == pytest.approx(fitted[model]["certificate"]["primal"], rel=1e-6)
    assert "not trained on these data" in run(f"certify {model} new.csv", 1).stdout
    tampered = karush.load(model)
    tampered.estimator.model.intercepts[:] += 0.3
    karush.save(tampered, "tampered")
    assert "suboptimal" in run("certify tampered train.csv", 1).stdout


@pytest.mark.parametrize("model", ["kind", "price"])
def test_export_includes_the_preprocessing(model):
    run(f"export {model} -o model.onnx")
    new, loaded = make_frame(1), karush.load(model)
    inputs = {name: new[name].to_numpy() for name in ("size", "noise", "colour")}
    outputs = pytest.importorskip("onnxruntime").InferenceSession("model.onnx").run(None, inputs)
    assert outputs[0].tolist() == pytest.approx(loaded.predict(new).tolist())
    if model == "kind":
        np.testing.assert_allclose(outputs[1], loaded.predict_proba(new), atol=1e-9)


@pytest.mark.parametrize(("model", "data"), [("kind", "train.csv"), ("price", "new.csv")])
def test_the_report_stands_alone_and_text_stays_text(model, data):
    run(f"report {model} {data}")
    parser, tags, texts = HTMLParser(), [], []
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed(Path("report.html").read_text("utf-8"))
    assert not {"script", "link", "a"} & {tag for tag, _ in tags}
    images = [attributes["src"] for tag, attributes in tags if tag == "img"]
    assert len(images) >= 2
    assert all(source.startswith("data:image/") for source in images)
    assert (
        (LABELS[1] in texts)
        == ("Certificate, recomputed from the data" in texts)
        == (model == "kind")
    )


def test_libsvm_text_keeps_its_labels_spelling_and_may_have_a_huge_index():
    X, y = blobs(0, 40, gap=8)
    rows = (f"{2 * label - 1:+} 1:{a} 3000000000:{b}\n" for (a, b), label in zip(X, y, strict=True))
    Path("text").write_text("".join(rows))
    run("fit text -o sparse -C 1 -C 4 --gamma 1")
    assert run("predict sparse text").stdout.split()[1:] == [f"{2 * k - 1:+}" for k in y]
    Path("text").write_text(Path("text").read_text().replace("+1 ", "1.0 ", 5))
    run("certify sparse text")
    assert karush.load("sparse").predict([[4.0], [-4.0]]).tolist() == [1, -1]


@pytest.mark.parametrize("name", ["SVC", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR"])
def test_estimators_saved_from_python(name):
    X, y = blobs(0, 40, classes=3)
    X = X.round(6)  # so that every file holds it exactly
    frame = pd.DataFrame(X, columns=["a", "b"])
    frame.assign(y=y).to_csv("plain.csv", index=False)
    dump_svmlight_file(X, y, "zero")
    dump_svmlight_file(X, y, "one", zero_based=False)
    for rows, data in (
        (frame, "plain.csv --target y"),
        (X, "plain.csv --target y"),
        (X, "zero"),
        (X, "one"),
    ):
        karush.save(model := getattr(karush, name)().fit(rows, y), "saved")
        run(f"certify saved {data}")
        predicted = read(run(f"predict saved {data}").stdout).iloc[:, 0]
        np.testing.assert_allclose(predicted, model.predict(rows), atol=1e-9)
    assert name in run("inspect saved").stdout
    run("report saved one")


@pytest.mark.parametrize(
    ("command", "unwanted"), [("--help", "numpy"), ("predict kind new.csv", "sklearn")]
)
def test_what_is_not_imported(command, unwanted):
    script = (
        f"import sys; sys.modules[{unwanted!r}] = None; from karush.cli.main import main; main()"
    )
    subprocess.run(
        [sys.executable, "-c", script, *command.split()], check=True, capture_output=True
    )


def sizes(n=200):
    """Numbers whose three decimals could also be groups of thousands."""
    values = np.random.default_rng(0).uniform(1, 9, n)
    return pd.DataFrame(
        {"size": [f"{v:.3f}" for v in values], "kind": np.where(values > 5, "hi", "lo")}
    )


def test_a_comma_among_words_says_nothing_of_the_numbers():
    frame = sizes().assign(note=["1,2", *(f"remark {i}" for i in range(199))], pair="3,4")
    frame.to_csv("notes.csv", index=False)
    run("fit notes.csv --target kind --drop pair -C 9 --gamma 1 -o notes")
    assert karush.load("notes").features[0].centre == pytest.approx(5, abs=0.5)
    predicted = read(run("predict notes notes.csv --keep pair").stdout)
    assert (predicted.kind == frame.kind).mean() > 0.95


def test_a_model_of_decimal_commas_does_not_guess_at_a_point():
    frame = sizes().replace(r"(\d)\.(\d\d)\d", r"\1,\2", regex=True)
    frame.assign(fee=["2,5", ""] * 100).to_csv("eu.csv", sep=";", index=False)
    run("fit eu.csv --target kind -C 9 --gamma 1 -o eu")
    run("certify eu eu.csv")
    Path("one.csv").write_text("size;fee\n1.500;\n")
    assert "--decimal" in run("predict eu one.csv", status=2).stderr
    assert read(run("predict eu one.csv --decimal .").stdout).kind.tolist() == ["lo"]


def test_a_quote_that_holds_rows_must_be_trusted():
    Path("quote.csv").write_text('size,noise,colour,note\n1,2,red,"Hi\n3,4,red,5"\n5,6,red,ok\n')
    assert "Line 2 of quote.csv opens a quote" in run("predict kind quote.csv", 2).stderr
    written = read(run("predict kind quote.csv --keep note --trust-quotes").stdout)
    assert written.note.tolist() == ["Hi\n3,4,red,5", "ok"]


def test_json_keeps_the_digits_of_small_numbers():
    (frame := make_frame(0).eval("price = price * 1e-20")).to_csv("small.csv", index=False)
    run("fit small.csv --target price -C 1 --gamma 0.1 -o small")
    run("predict small small.csv -o out.jsonl")
    written = [json.loads(line)["price"] for line in Path("out.jsonl").read_text().splitlines()]
    np.testing.assert_allclose(written, frame.price, rtol=0.2)


def test_many_categories_are_encoded_sparsely_and_work_in_every_command():
    codes = np.arange(300) % 60
    shops = [f"s{code:02}" for code in codes]
    frame = pd.DataFrame({"x": np.sin(np.arange(300)), "shop": shops, "y": codes % 3})
    frame.to_csv("shops.csv", index=False)
    run("fit shops.csv --target y -C 9 --gamma 0.5 -o shops")
    for command in "certify shops shops.csv", "export shops":
        run(command)
    assert karush.load("shops").transform(frame)[:, :60].indices.tolist() == codes.tolist()
    assert read(run("predict shops shops.csv").stdout).y.equals(frame.y)
    inputs = {name: frame[name].to_numpy() for name in ("x", "shop")}
    assert (
        pytest.importorskip("onnxruntime").InferenceSession("model.onnx").run(None, inputs)[0]
        == frame.y
    ).all()


def test_a_wide_table_gets_a_short_summary():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(300, 200)) * (np.arange(200) % 2)).add_prefix("x")
    frame.iloc[0, 1::2] = np.nan
    frame.assign(a=np.arange(300) % 150, y=frame.x1 > 0).to_csv("wide.csv")
    text = run("fit wide.csv --target y --categorical a -C 1 --gamma 0.01 -o wide").stdout
    assert "a: only the 100 commonest of 150 are used" in text
    assert "and 70 more: constant" in " ".join(text.split())
    assert len(text.splitlines()) < 80


@pytest.mark.skipif(sys.platform == "win32", reason="it has no /dev/stdin")
def test_a_pipe_is_read_and_a_closed_one_is_no_error():
    script = "from karush.cli.main import main; main()"
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [sys.executable, "-c", script, "predict", "kind", "/dev/stdin"]
    with subprocess.Popen(command, **pipes) as process:
        process.stdout.close()
        process.stdin.write(Path("new.csv").read_bytes())
        process.stdin.close()
        assert b"Error" not in process.stderr.read()
    assert process.returncode == 0


def test_formulas_are_written_as_text():
    cells = ["=1+1", "@SUM(A1)", "-2+f(3)", "-1", "+ve", "a=b"]
    make_frame(1, n=6).assign(id=cells).to_csv("formulas.csv", index=False)
    written = read(run("predict kind formulas.csv --keep id").stdout).id.tolist()
    assert written == ["'=1+1", "'@SUM(A1)", "'-2+f(3)", "-1", "+ve", "a=b"]


@pytest.mark.parametrize(("target", "other"), [("kind", "price"), ("price", "kind")])
def test_max_vectors_bounds_the_model_and_is_named(target, other, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_frame(0, n=600).to_csv("train.csv", index=False)
    options = f"--target {target} --drop {other} --max-vectors 3 --tune-rows 60 -o model"
    assert "restricted" in run(f"fit train.csv {options}").stdout
    assert json.loads(run("inspect model --json").stdout)["support_vectors"] <= 3
    certificate = json.loads(run("certify model train.csv --json").stdout)["certificate"]
    assert (certificate["status"], certificate["restricted"]) == ("optimal", True)
