"""The drop-in executables, against LIBSVM itself."""

import io
import os
import re
import subprocess
import sys
import tracemalloc
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from problems import blobs, trend

from karush.cli.libsvm.predict import main as predict
from karush.cli.libsvm.scale import main as scale
from karush.cli.libsvm.train import main as train
from karush.libsvm.model_file import read_model
from karush.libsvm.text import read_examples

pytestmark = pytest.mark.usefixtures("folder")

# LIBSVM has no wheel, so only CI requires it: `make test EXTRAS=test,libsvm` needs a C++ compiler.
svmutil = (
    import_module("libsvm.svmutil") if "CI" in os.environ else pytest.importorskip("libsvm.svmutil")
)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, X, y, first=1):
    rows = [" ".join(f"{i}:{x!r}" for i, x in enumerate(row, first) if x) for row in X.tolist()]
    Path(name).write_text("".join(f"{label} {row}\n" for label, row in zip(y, rows, strict=True)))


def write_sets(options, labels):
    """Training and test rows. Each set has a feature that the other lacks."""
    sets = []
    for seed, name in enumerate(["train", "test"]):
        X, codes = blobs(seed, 72, 5, gap=2.5, classes=len(labels))
        X, y = trend(seed, 72, 5) if re.search("-s [34]", options) else (X, np.array(labels)[codes])
        X[:, 4 - seed] = 0
        sets.append(X)
        if "-t 4" in options:
            write(name, np.column_stack([np.arange(1, 73), X @ sets[0].T]), y, first=0)
        else:
            write(name, X, y)


def predictions(model, probability):
    """Ours and LIBSVM's, from the same file: a row of the label and then any probabilities."""
    assert predict(["-q", "-b", str(probability), "test", model, "out"]) == 0
    ours = np.array([line.split() for line in Path("out").read_text().splitlines()[-72:]], float)
    y, x = svmutil.svm_read_problem("test")
    loaded = svmutil.svm_load_model(model)
    labels, _, values = svmutil.svm_predict(y, x, loaded, f"-q -b {probability}")
    return ours, np.column_stack([labels, values])[:, : ours.shape[1]]


CASES = [
    *((f"-s {kind} -n 0.3 -b 1", (7, -2, 3)) for kind in (0, 2, 3, 4)),
    ("-s 1 -n 0.3 -b 1", (7, -2)),  # with more classes, LIBSVM's Python binding overruns a buffer
    ("-b 1", (-1, 1)),
    ("-b 1 -w5 3 -w-2 0.5", (5, -2)),
    ("-t 0", (4, 1, 3, 2)),
    ("-t 1 -d 2 -r 1 -g 0.3 -c 2", (0, 1)),
    ("-t 3 -g 0.02 -r -1e-1 -h 0 -m 10", (1, 0)),
    ("-t 4 -b 1", (2, 1, 3)),
    ("-s 3 -t 4 -p 0.3", (0, 1)),
]


@pytest.mark.parametrize(("options", "labels"), CASES)
def test_models_agree_and_go_both_ways(options, labels):
    write_sets(options, labels)
    options = f"-q -e 1e-7 {options}"
    assert train([*options.split(), "train", "ours"]) == 0
    y, x = svmutil.svm_read_problem("train")
    svmutil.svm_save_model("theirs", svmutil.svm_train(y, x, options))
    ours, theirs = read_model("ours"), read_model("theirs")
    assert ours.kernel == theirs.kernel
    assert ours.lists.keys() == theirs.lists.keys()
    for key in ours.lists.keys() - {"probA", "probB"}:
        # The marks depend on which side of the boundary the rows that lie on it are counted.
        np.testing.assert_allclose(
            ours.lists[key], theirs.lists[key], atol=0.2 if "marks" in key else 2e-3
        )
    np.testing.assert_allclose(ours.lines, theirs.lines, atol=2e-2)
    for probability in range(1 + ("-b 1" in options)):
        results = [predictions(name, probability) for name in ("ours", "theirs")]
        for by_us, by_them in results:
            # LIBSVM's coupling stops early, which may turn a near tie.
            np.testing.assert_allclose(by_us[:, 1:], by_them[:, 1:], atol=5e-3)
            assert np.count_nonzero(np.abs(by_us[:, 0] - by_them[:, 0]) > 1e-9) <= probability
        # The folds that calibrate the two models differ.
        differences = np.abs(results[0][0] - results[1][0])[:, -1]
        assert differences.mean() < (0.07 if probability else 1e-4)
    if "-s 3 -n" in options:
        np.testing.assert_allclose(ours.lists["probA"], theirs.lists["probA"], rtol=0.2)


@pytest.mark.parametrize("kind", range(5))
def test_training_log_has_libsvms_figures(kind, capfd):
    write_sets(options := f"-s {kind} -e 1e-7", (1, 2, 3))
    assert train([*options.split(), "train"]) == 0
    ours = capfd.readouterr().out
    svmutil.svm_train(*svmutil.svm_read_problem("train"), options)
    figures = [
        re.findall(r"(?<![#\w])(\w+) = ([-\d.]+)", out) for out in (ours, capfd.readouterr().out)
    ]
    assert [name for name, _ in figures[0]] == [name for name, _ in figures[1]]
    values = [[float(value) for _, value in found] for found in figures]
    np.testing.assert_allclose(*values, rtol=1e-4, atol=1e-4)
    assert Path("train.model").exists()


@pytest.mark.parametrize("options", ["-s 0", "-s 3", "-t 4"])
def test_leave_one_out_equals_libsvms(options, capsys):
    write_sets(options, (1, 2))
    options += " -q -e 1e-6 -v 72"
    assert train([*options.split(), "train"]) == 0
    ours = capsys.readouterr().out.splitlines()[0]
    score = svmutil.svm_train(*svmutil.svm_read_problem("train"), options)
    assert ours.split(" = ")[0] == capsys.readouterr().out.split(" = ")[0]
    assert float(ours.split()[-1].rstrip("%")) == pytest.approx(score, rel=1e-4)
    assert not Path("train.model").exists()


def test_one_class_and_no_support_vectors(capsys):
    Path("data").write_text("3 1:1\n3 1:2\n")
    for options in "-s 0", "-s 0 -b 1", "-s 3":
        assert train([*options.split(), "-q", "data", "model"]) == 0
        assert predict(["data", "model", "out"]) == 0
        assert Path("out").read_text() == "3\n3\n"
        loaded = svmutil.svm_load_model("model")
        assert svmutil.svm_predict([3], [{1: 5}], loaded, "-q")[0] == [3]
    assert "Accuracy = 100% (2/2) (classification)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-t rbf good", "-t takes a whole number from 0 to 4, not 'rbf'"),
        ("-g abc good", "-g takes a number"),
        ("-c nan good", "-c takes a number above 0"),
        ("-t 1 -d 2.5 good", "-d takes a whole number"),
        ("-s 1 -n 0 good", "-n takes a number above 0"),
        ("-coef0 1 good", "Unknown option: -coef0"),
        ("-v 1 good", "at least 2"),
        ("-wx 2 good", "-w takes a finite number"),
        ("-z 1 good", "Unknown option: -z"),
        ("good -q", "options first"),
        ("fractions", "line 2 of fractions: the class label 1.2"),
        ("-t 4 good", "line 1 of good: a precomputed"),
        ("-s 1 -n 0.9 good", "specified nu is infeasible"),
        ("absent", "absent: No such file"),
        ("good nowhere/model", "no folder nowhere"),
        ("good .", "is a folder"),
    ],
)
def test_mistakes_are_errors(arguments, message, capsys):
    Path("good").write_text("1 1:1\n1 1:2\n2 1:3\n")
    Path("fractions").write_text("1 1:1\n1.2 1:2\n1.7 1:3\n")
    assert train(arguments.split()) == 1
    assert message in capsys.readouterr().err
    assert len(list(Path().iterdir())) == 2


def test_scaling_and_range_files(capsys):
    Path("train").write_text("1 1:2 2:5 4:-1\n3 1:4 2:5\n5 1:8 2:5 4:3\n")
    Path("test").write_text("7 1:11 3:1\n1 4:1\n")
    assert scale(["-y", "0", "1", "-s", "range", "train"]) == 0
    assert capsys.readouterr().out == "0 1:-1 4:-1 \n0.5 1:-0.333333 4:-0.5 \n1 1:1 4:1 \n"
    assert Path("range").read_text() == "y\n0 1\n1 5\nx\n-1 1\n1 2 8\n4 -1 3\n"
    assert scale(["-r", "range", "test"]) == 0
    out, err = capsys.readouterr()
    assert out == "1.5 1:2 4:-0.5 \n0 1:-1.66667 \n"
    assert "from index 3" in err
    Path("range").write_text("x\n-1 1\n1 2 8\n4 nan 3\n")
    assert scale(["-r", "range", "test"]) == 1
    assert "line 4 of range" in capsys.readouterr().err


@pytest.mark.parametrize("kernel", "02")
def test_a_huge_index_allocates_nothing(kernel, capsys):
    Path("data").write_text("1 1:1 3000000000:2\n-1 1:-1 7:1\n1 3000000000:1\n-1 1:-2\n")
    for _ in "compiling", "measuring":
        tracemalloc.reset_peak()
        assert train(["-q", "-t", kernel, "-g", "1", "-b", "1", "data", "model"]) == 0
        assert predict(["data", "model", "out"]) == scale(["-s", "range", "data"]) == 0
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop() if tracemalloc.is_tracing() else tracemalloc.start()
    assert 0 < peak < 2e7
    assert Path("out").read_text() == "1\n-1\n1\n-1\n"
    assert "3000000000:1 " in capsys.readouterr().out


MODEL = """svm_type c_svc kernel_type polynomial degree 2 gamma 0.5 coef0 1 nr_class 3 total_sv 3
rho 0.1 -0.2 0.3 label 4 5 6 probA -1 -2 -3 probB 0 0.1 0 nr_sv 1 1 1 SV
1 1 1:1 2:1 | -1 1 1:-1 | -1 -1 2:3 |"""
WORDS = [
    "",
    "0",
    "1",
    "2",
    "-1",
    "nan",
    "1e300",
    "9999999999",
    "x",
    "\n",
    "precomputed",
    "one_class",
]


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.integers(0, 47), st.sampled_from(WORDS)), min_size=1, max_size=2))
def test_an_edited_model_is_refused_or_predicts_its_labels(edits):
    starts = "kernel_type degree gamma coef0 nr_class total_sv rho label probA probB nr_sv SV"
    words = [f"\n{word}" if word in starts.split() else word for word in MODEL.split()]
    for at, word in edits:
        words[at] = word
    Path("model").write_text(" ".join(words).replace("|", "\n").replace("SV", "SV\n"))
    Path("data").write_text("4 1:1\n5 2:-1 3:1\n")
    try:
        model = read_model("model")
        labels, probabilities = model.predict(read_examples("data").X, model.calibrated)
    except ValueError as error:
        assert re.search("at line [0-9]+ of model|too large|not finite", str(error))  # noqa: PT017
    else:
        assert set(labels) <= set(model.lists["label"])
        np.testing.assert_allclose(probabilities.sum(axis=1), 1)


def test_the_executable_needs_neither_scikit_learn_nor_typer():
    Path("data").write_text("1 1:1\n1 1:2\n2 1:-1\n2 1:-2\n")
    script = (
        "import sys; sys.modules.update(sklearn=None, typer=None, pandas=None);"
        "from karush.cli.libsvm.launch import train; sys.exit(train())"
    )
    output = subprocess.check_output([sys.executable, "-c", script, "-q", "-v", "2", "data"])
    assert output.splitlines() == [b"Cross Validation Accuracy = 100%"]


@pytest.mark.parametrize(
    ("tool", "arguments"), [(train, "a a"), (predict, "a model a"), (scale, "-s a a")]
)
def test_an_input_is_never_overwritten(tool, arguments, capsys):
    write("a", *blobs(0))
    before = Path("a").read_bytes()
    assert tool(arguments.split()) == 1
    assert "would be lost" in capsys.readouterr().err
    assert Path("a").read_bytes() == before


def trained(options, data="train"):
    assert train(["-q", *options.split(), data, "model"]) == 0
    return Path("model").read_text()


@pytest.mark.parametrize(
    ("options", "same"),
    [
        ("-s 0 -n 0 -p -1 -d -2 -r x", ""),
        ("-s 2 -c 0 -w1 -1", "-s 2"),
        ("-t 0 -g -1", "-t 0"),
        ("-t 1.0 -d 2.0 -h 1.000000e+00", "-t 1 -d 2"),
        ("-c 0 -cost 0x2 -gamma 0.5 -m inf", "-c 2 -g 0.5"),
        ("-w1 2 -w+1 0.25 -w9 -1", "-w1 0.5"),
        ("-c inf -g 9", "-c 1e30 -g 9"),
    ],
)
def test_flags_are_read_as_libsvm_reads_them(options, same):
    write_sets("", (1, 2))
    assert trained(options) == trained(same)


def test_one_class_probabilities_with_no_row_outside():
    write_sets("", (1, 2))
    assert "prob_density_marks 0 0 0 0 0 " in trained("-s 2 -n 0.01 -b 1")
    ours, theirs = predictions("model", 1)
    np.testing.assert_allclose(ours, theirs)
    assert set(ours[:, 0]) == {-1, 1}
    np.testing.assert_array_equal(ours[:, 1] >= 0.5, ours[:, 0] > 0)


@pytest.mark.parametrize("options", ["-s 1 -t 0", "-s 1 -t 0 -b 1", "-s 2 -t 0"])
def test_a_zero_margin_is_scored_but_not_saved(options, capsys):
    write("data", np.random.default_rng(0).normal(size=(90, 2)), np.arange(90) % 2)
    assert train([*options.split(), "-q", "-n", "0.05", "-v", "3", "data"]) == 0
    out, err = capsys.readouterr()
    assert float(re.fullmatch(r"Cross Validation Accuracy = (.*)%\n", out)[1]) < 70
    assert "margin is zero" in err
    assert train([*options.split(), "-n", "0.05", "data"]) == 1
    assert not Path("data.model").exists()


@pytest.mark.parametrize(
    ("options", "written", "printed"),
    [
        ("-b 1", "labels 1 2\n", "Accuracy = nan% (0/0)"),
        ("-b 1 -t 4", "labels 1 2\n", "(0/0)"),
        ("-b 1 -s 2", "label normal outlier\n", "(0/0)"),
        ("-b 1 -s 3", "", "Mean squared error = nan"),
    ],
)
def test_an_empty_test_file(options, written, printed, capsys):
    write_sets(options, (1, 2))
    trained(options)
    Path("empty").touch()
    assert scale(["-y", "0", "1", "empty"]) == 0
    assert capsys.readouterr().out == ""
    assert predict(["-b", "1", "empty", "model", "out"]) == 0
    assert Path("out").read_text() == written
    assert printed in capsys.readouterr().out
    assert train(["empty"]) == 1


def test_labels_that_are_not_known(capsys):
    Path("train").write_text("1 1:1\n2 1:-1\n")
    Path("test").write_text("nan 1:-2\n1 1:2\n")
    trained("")
    assert predict(["test", "model", "out"]) == scale(["test"]) == 0
    assert Path("out").read_text() == "2\n1\n"
    assert capsys.readouterr().out.endswith("(1/2) (classification)\nnan 1:-1 \n1 1:1 \n")
    assert train(["test"]) == 1


def test_a_header_or_range_file_may_be_laid_out_freely(capsys):
    write_sets("", (1, 2, 3))
    header, vectors = trained("-b 1").split("SV\n")
    expected = predictions("model", 1)[0]
    for gap in "\n\n \r\n", " ":
        Path("model").write_text(f"\n{gap.join(header.split())}\nSV\n{vectors}\n")
        np.testing.assert_array_equal(predictions("model", 1)[0], expected)
    Path("model").write_text(f"{header}SV\n{vectors}", newline="\r")
    with pytest.raises(ValueError, match="not CR alone"):
        read_model("model")
    Path("data").write_text("1 1:3 4:0\n")
    Path("range").write_text("x\n\n0 1\n\n4 -1 3 +1\n2 4\n")
    capsys.readouterr()
    assert scale(["-r", "range", "data"]) == 0
    assert capsys.readouterr().out == "1 1:0.5 4:0.25 \n"


def test_libsvms_model_with_a_class_of_no_weight():
    write_sets("", (1, 2, 3))
    model = svmutil.svm_train(*svmutil.svm_read_problem("train"), "-q -w2 0")
    svmutil.svm_save_model("theirs", model)
    assert "inf" in Path("theirs").read_text()
    np.testing.assert_array_equal(*predictions("theirs", 0))


def test_a_console_that_is_not_utf8(monkeypatch):
    write_sets("-s 3", (1, 2))
    Path("train").rename("数据")
    monkeypatch.setattr(sys, "stdout", console := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert train(["-s", "4", "-b", "1", "数据"]) == 0
    assert predict(["-b", "1", "数据", "数据.model", "out"]) == 0
    assert [tool(["--help"]) for tool in (train, predict, scale)] == [0, 0, 0]
    console.flush()
    assert b"Mean squared error" in console.buffer.getvalue()
