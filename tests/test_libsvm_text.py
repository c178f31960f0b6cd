"""LIBSVM's data format, against Python's own reading of numbers."""

import bz2
import gzip
import lzma
import re

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from karush.libsvm import lines as libsvm_lines
from karush.libsvm import text as libsvm_text
from karush.libsvm.text import format_lines, joined, read_examples, stream_labelled

NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
FEATURE = rf"\+?[0-9]{{1,18}}:[ \t\r]*{NUMBER}"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "data"

    def read(text):
        path.write_bytes(text.encode())
        return read_examples(path)

    return read


def naive(text):
    """The rows as (label, {index: value}), or else the number of a bad line."""
    rows = []
    for number, line in enumerate(text.rstrip().split("\n"), 1):
        line = line.partition("#")[0]
        if not re.fullmatch(rf"[ \t\r]*{NUMBER}([ \t\r]+{FEATURE})*[ \t\r]*", line):
            return number
        label, *words = re.sub(r":\s+", ":", line).split()
        entries = [(int(word.split(":")[0]), float(word.split(":")[1])) for word in words]
        indices = [index for index, _ in entries]
        if indices != sorted(set(indices)):
            return number
        rows.append((float(label), dict(entries)))
    return rows


def as_rows(examples):
    X, y = examples
    parts = zip(np.split(X.indices, X.indptr[1:-1]), np.split(X.data, X.indptr[1:-1]), strict=True)
    return [(label, dict(zip(*part, strict=True))) for label, part in zip(y, parts, strict=True)]


def test_accepted_forms(read):
    text = "\ufeff+1 0:.5 3:-2E+1 # a comment\r\n-1.\n 2\t7:1e-320 \n0 1:0\n \n\n"
    assert as_rows(read(text)) == [(1, {0: 0.5, 3: -20}), (-1, {}), (2, {7: 1e-320}), (0, {1: 0})]


@pytest.mark.parametrize(
    "line",
    [
        *("", "# note", "yes 1:2", "1 qid:3 1:2", "1 2:1 1:1", "1 1:1 1:2", "1 1:nan", "nan 1:1"),
        *("1 1:inf", "1 1:1e999", "1 1:1,5", "1 1:", "1 1", "1 -1:2", "1 1.5:2", "1 1:1e"),
        *("1 1:1_0", "1 1: 2:3", "1 1:0xg", "1 1:0x1p9999", "1 1:2 3", "1 1:٣", f"1 {10**19}:1"),
    ],
)
def test_refused_lines_are_named(read, line):
    with pytest.raises(ValueError, match=r"Wrong input format at line 2 of .*data: "):
        read(f"1 1:1\n{line}\n1 1:1\n")


def test_numbers_are_rounded_as_python_does(read):
    rng = np.random.default_rng(0)
    values = (rng.normal(size=4000) * 10.0 ** rng.integers(-70, 70, 4000)).tolist()
    words = [f"{value:.{digits}g}" for value in values for digits in (6, 15, 16, 17, 18, 25)]
    # Halfway between two floats, and a hair to either side.
    words += [f"{2**53 + 2 * k + 1}.{tail}" for k in range(50) for tail in ("0", "01", "00")]
    words += ["1e23", "8.5e22", "0e999999999999999999999", "0." + "0" * 400 + "1", "4.9e-324"]
    X, y = read("".join(f"{word} 1:{word}\n" for word in words))
    assert y.tolist() == X.data.tolist() == [float(word) for word in words]


def test_numbers_are_written_as_python_does():
    rng, tens, steps = np.random.default_rng(0), 10.0 ** np.arange(-45, 45), np.arange(999)
    ties = [steps / 128, 1234565.0 + 10 * steps, (steps + 123456.5) / 1e6]
    edges = [tens, np.nextafter(tens, 0), np.nextafter(tens, np.inf), 0.9999996 * tens]
    spread = rng.normal(size=3000) * 10.0 ** rng.integers(-50, 50, 3000)
    values = np.concatenate([spread, rng.normal(size=999).round(4), *ties, *edges, [5e-324]])
    n = len(values)
    X = sp.csr_array((values, np.full(n, 10**18 - 1), np.arange(n + 1)), (n, 10**18))
    labels, features = np.reshape(format_lines(-values[:, None], X, 6).decode().split(), (-1, 2)).T
    assert features.tolist() == [f"{10**18 - 1}:{value:g}" for value in values]
    assert list(map(float, labels)) == (-values).tolist()
    text = format_lines(np.array([[0.1, -20, 1e15, 1 / 3]]), sp.csr_array((1, 1)))
    assert text == b"0.1 -20 1000000000000000 0.33333333333333331 \n"


@settings(max_examples=300)
@given(
    st.lists(
        st.tuples(st.integers(0, 60), st.text("0123456789 :.-+e#\n\r\ty_\0", max_size=3)),
        max_size=3,
    )
)
def test_any_edit_is_read_as_the_grammar_says(read, edits):
    text = "+1 1:0.25 3:-4 17:1e-2\n-1 2:7 10:.5 # note\n3\n0 0:1 5:12.5\n"
    for at, new in edits:
        text = text[:at] + new + text[at + 1 :]
    expected = naive(text)
    if isinstance(expected, int):
        with pytest.raises(ValueError, match=f"at line {expected} of"):
            read(text)
    else:
        assert as_rows(read(text)) == expected


def test_pieces_join_up_and_lines_are_counted_across_them(tmp_path, monkeypatch):
    monkeypatch.setattr(libsvm_text, "_PIECE", 100)
    X, path = sp.random(50, 30, 0.2, "csr", random_state=0), tmp_path / "data"
    dump_svmlight_file(X, np.arange(50), str(path))
    ours, (theirs, y) = read_examples(path), load_svmlight_file(path, zero_based=True)
    assert (sp.csr_array(theirs) != ours.X).nnz == 0
    assert ours.y.tolist() == y.tolist()
    path.write_bytes(path.read_bytes() + b"1 1:x\n")
    with pytest.raises(ValueError, match="line 51 "):
        read_examples(path)


def test_what_c_reads_as_a_number_or_a_blank(read):
    text = "0x10 1:  0.5 +2:\t0x1.8p1\f003: 1.00000000000000000000000001\v\r\r\n-1 4: -2"
    assert as_rows(read(text)) == [(16, {1: 0.5, 2: 3, 3: 1}), (-1, {4: -2})]


ROWS = [(1, {1: 0.5, 3: 1e-99}), (-1, {}), (2, {2: 7})]
PLAIN = "+1 1:0.5 3:1e-99\n-1.0\n2 2:7 # é\n"


def streamed(path, **options):
    pieces, labels = zip(*stream_labelled(path, **options), strict=True)
    return as_rows(joined(pieces)), [word for each in labels for word in each]


@pytest.mark.parametrize("piece", [3, 16, 2**20])
def test_svmlight_comments_and_queries(tmp_path, monkeypatch, piece):
    monkeypatch.setattr(libsvm_text, "_PIECE", piece)
    text = b"# by: caf\xe9\n#\n+1 qid:7 1:0.5 3:1e-99\n\n -1.0 qid:7#x\n # 5 1:1\n2 qid:8 2:7\n"
    (path := tmp_path / "data").write_bytes(text)
    assert streamed(path) == (ROWS, [b"+1", b"-1.0", b"2"])
    path.write_bytes(text + b"\n1 1:1 qid:3\n")
    with pytest.raises(ValueError, match=r"line 9 .* found 'qid:3'"):
        streamed(path)
    path.write_bytes(PLAIN.encode() + b"\n" * 50)
    assert as_rows(read_examples(path)) == ROWS


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32-be", "cp1252", "utf-8-sig"])
def test_an_encoding(tmp_path, monkeypatch, encoding):
    monkeypatch.setattr(libsvm_text, "_PIECE", 7)
    (path := tmp_path / "data").write_bytes(PLAIN.encode(encoding))
    assert streamed(path, encoding=encoding)[0] == ROWS
    assert as_rows(read_examples(path, encoding=encoding)) == ROWS


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("XZ", lzma)])
def test_compressed_files(tmp_path, suffix, module):
    packed, path = module.compress(PLAIN.encode()), tmp_path / f"data.{suffix}"
    path.write_bytes(packed)
    assert streamed(path)[0] == as_rows(read_examples(path)) == ROWS
    with pytest.raises(ValueError, match=r"is compressed with (gzip|bzip2|xz)"):
        streamed(path.rename(tmp_path / "data"))
    for damaged in packed[:-9], packed[:12] + bytes(30), PLAIN.encode():
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="cannot be decompressed"):
            streamed(path)


@pytest.mark.parametrize(
    ("content", "encoding", "cause"),
    [
        (PLAIN.encode("utf-16"), "utf-8", "encoding"),
        (PLAIN.encode("utf-16-le"), "utf-8", "encoding"),
        (PLAIN.encode(), "hex", "no text encoding called 'hex'"),
        (b"1 1:1 # one\r2 1:2\r", "utf-8", "carriage return"),
        (b"# nothing\n\n", "utf-8", "is empty"),
        (b"1 1:1\n1" + b" " * 200 + b"\n", "utf-8", "line 2 .* at most"),
        (b"1 1234567890123456789012:1\n", "utf-8", "at most 18 digits"),
    ],
)
def test_the_cause_is_named(tmp_path, monkeypatch, content, encoding, cause):
    monkeypatch.setattr(libsvm_text, "_PIECE", 64)
    monkeypatch.setattr(libsvm_lines, "LONGEST_LINE", 150)
    (path := tmp_path / "data").write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        streamed(path, encoding=encoding)
