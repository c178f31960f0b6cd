"""LIBSVM's model files, and what they predict."""

import math
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
import scipy.sparse as sp

from karush.kernels import Kernel, kernel_named
from karush.libsvm.lines import (
    format_error,
    opened,
    read_number,
    read_whole,
    word_error,
    words_by_line,
)
from karush.libsvm.text import Grammar, format_lines, read_rows, select_columns, widened
from karush.model import Model
from karush.multiclass import flip_sigmoids, pair_coefficients
from karush.runtime.arrays import Floats, Indices, Matrix
from karush.runtime.files import PathLike, replacing
from karush.spec import Kind, Spec

#: In the order of svm-train's -s.
TYPES = ("c_svc", "nu_svc", "one_class", "epsilon_svr", "nu_svr")
CLASSIFIERS, REGRESSORS = TYPES[:2], TYPES[3:]
#: In the order of -t: each kernel's name in a file, its name in karush, and its parameters.
KERNELS = {
    "linear": ("linear", ()),
    "polynomial": ("poly", ("degree", "gamma", "coef0")),
    "rbf": ("rbf", ("gamma",)),
    "sigmoid": ("sigmoid", ("gamma", "coef0")),
    "precomputed": ("precomputed", ()),
}
N_MARKS = 10

#: The header's lists of numbers, in order.
_LISTS = ("rho", "label", "probA", "probB", "prob_density_marks", "nr_sv")
_KEYS = ("svm_type", "kernel_type", "degree", "gamma", "coef0", "nr_class", "total_sv", *_LISTS)
_WHOLE = ("degree", "nr_class", "total_sv", "label", "nr_sv")
_SIGNED = ("coef0", "rho", "label", "probA", "probB", "prob_density_marks")


@dataclass(frozen=True)
class LibsvmModel:
    """The contents of a model file: f = Σ coefficient·K − rho, positive for the earlier label."""

    svm_type: str
    kernel: Kernel
    #: Rows as in a data file. For a precomputed kernel, each is only 0:serial.
    vectors: Matrix
    #: See `dual_coef`.
    lines: Floats
    #: The header's lists of numbers, by their names in the file.
    lists: dict[str, Floats]

    @property
    def calibrated(self) -> bool:
        return "probA" in self.lists or "prob_density_marks" in self.lists

    def predict(self, X: Matrix, probability: bool = False) -> tuple[Floats, Floats | None]:
        """Each row's label or value. If asked, the labels' probabilities too."""
        if not X.shape[0]:
            columns = len(self.lines) + 1
            with_probabilities = probability and self.svm_type not in REGRESSORS
            return np.empty(0), np.empty((0, columns)) if with_probabilities else None
        if self.svm_type in CLASSIFIERS:
            return self._classify(X, probability)
        model, X = self._with_rows(X, sp.csr_array(self.lines), 1)
        values = model.decisions(X)[:, 0]
        if self.svm_type in REGRESSORS:
            return values, None
        labels = np.where(values > 0, 1.0, -1.0)
        if not probability:
            return labels, None
        passed = np.searchsorted(self.lists["prob_density_marks"], values, side="right")
        normal = (passed / N_MARKS).clip(0.001, 0.999)
        return labels, np.column_stack([normal, 1 - normal])

    def _classify(self, X: Matrix, probability: bool) -> tuple[Floats, Floats | None]:
        labels, n = self.lists["label"], X.shape[0]
        if len(labels) == 1:
            return labels.repeat(n), np.ones((n, 1)) if probability else None
        coefficients = pair_coefficients(self.lines, self.lists["nr_sv"])
        model, X = self._with_rows(X, coefficients, libsvm_sign(len(labels)))
        if not probability:
            return labels[model.classes(X)], None
        probabilities = model.probabilities(X)
        return labels[probabilities.argmax(axis=1)], probabilities

    def _with_rows(self, X: Matrix, coefficients: Matrix, sign: int) -> tuple[Model, Matrix]:
        """The model and the rows, with the same columns. Either may have features of its own."""
        vectors, support, sigmoids = None, np.arange(self.vectors.shape[0]), None
        if self.kernel.built_in:
            width = max(X.shape[1], self.vectors.shape[1])
            X, vectors = widened(X, width), widened(self.vectors, width)
        else:
            X = kernel_columns(X, self.vectors.data.astype(np.int64))
        if "probB" in self.lists:
            sigmoids = flip_sigmoids(np.column_stack([self.lists["probA"], self.lists["probB"]]))
        functions = sign * coefficients, -sign * self.lists["rho"]
        n_classes = len(self.lines) + 1
        kind: Kind = "classification" if self.svm_type in CLASSIFIERS else "regression"
        return Model(
            Spec(kind, self.kernel), support, vectors, *functions, None, n_classes, sigmoids
        ), X


def libsvm_sign(n_classes: int) -> int:
    """LIBSVM's decision values over karush's, which favour the second of only two classes."""
    return -1 if n_classes == 2 else 1


def serials_of(X: Matrix, largest: float, path: PathLike, first_line: int) -> Indices:
    """The number of the training row that each row of a precomputed kernel stands for."""
    serials = select_columns(X, np.array([0])).toarray()[:, 0]
    for row in np.flatnonzero((serials < 1) | (serials > largest) | (serials % 1 != 0)):
        cause = f"a precomputed kernel's rows must start with 0:serial, from 1 to {largest:.0f}"
        raise format_error(path, first_line + int(row), cause)
    return serials.astype(np.int64)


def kernel_columns(X: Matrix, serials: Indices) -> Floats:
    """The kernel values between the rows of X and the training rows with these serials."""
    distinct, places = np.unique(serials, return_inverse=True)
    return select_columns(X, distinct).toarray()[:, places]


def write_model(model: LibsvmModel, path: PathLike) -> None:
    """Unlike LIBSVM, which keeps 8 digits of a feature, this loses nothing."""
    name = next(name for name, (own, _) in KERNELS.items() if own == model.kernel.name)
    header = {parameter: [getattr(model.kernel, parameter)] for parameter in KERNELS[name][1]}
    header |= {"nr_class": [len(model.lines) + 1], "total_sv": [model.vectors.shape[0]]}
    header |= {key: list(model.lists[key]) for key in _LISTS if key in model.lists}
    lines = [f"svm_type {model.svm_type}", f"kernel_type {name}"]
    lines += [" ".join([key, *map("{:.17g}".format, values)]) for key, values in header.items()]
    with replacing(path) as file:
        file.write("\n".join([*lines, "SV", ""]).encode())
        for start in range(0, model.vectors.shape[0], 2048):
            rows = slice(start, start + 2048)
            file.write(format_lines(model.lines.T[rows], model.vectors[rows]))


class _Header:
    """A model file down to `SV`: keys, each followed by its values, on whatever lines."""

    def __init__(self, file: BinaryIO, path: PathLike) -> None:
        self.path, self.end = path, 1
        #: For each key, the line that it is on and the words that follow it.
        self.lines: dict[str, tuple[int, list[str]]] = {}
        values: list[str] | None = None
        for self.end, words in words_by_line(file, path):
            for place, word in enumerate(words):
                if word == "SV" and place + 1 < len(words):
                    raise self.error("SV", "must end its line, with LF or CRLF and not CR alone")
                if word == "SV":
                    return
                if word in _KEYS:
                    self.lines[word] = self.end, (values := [])
                elif values is None or (values and word[0].isalpha() and not place):
                    raise word_error(path, self.end, word, "a LIBSVM model has no such key")
                else:
                    values.append(word)
        raise self.error("SV", "is missing: the model is cut short. Copy it or train it again")

    def error(self, key: str, cause: str) -> ValueError:
        return format_error(self.path, self.lines.get(key, [self.end])[0], f"{key} {cause}")

    def _words(self, key: str) -> list[str]:
        if key not in self.lines:
            raise self.error(key, "is missing from the header")
        return self.lines[key][1]

    def choice(self, key: str, names: list[str]) -> str:
        if (name := " ".join(self._words(key))) not in names:
            raise self.error(key, f"must be one of {', '.join(names)}")
        return name

    def numbers(self, key: str, count: int = 1) -> Floats:
        words, whole = self._words(key), key in _WHOLE
        least, most = -math.inf if key in _SIGNED else 0, 2**31 if whole else math.inf
        try:
            values: list[float] = list(map(read_whole if whole else read_number, words))
        except ValueError:
            values = [math.nan]
        if key == "rho":  # LIBSVM writes inf against a class of weight 0, which is to always lose
            values = [math.copysign(1e100, v) if math.isinf(v) else v for v in values]
        if len(values) != count or not all(least <= v and abs(v) < most for v in values):
            kind = f"{'whole' if whole else 'finite'} number(s){'' if least else ', none negative'}"
            raise self.error(key, f"must be followed by {count} {kind}")
        return np.array(values, np.int64 if whole else np.float64)


def _read_lists(header: _Header, svm_type: str, k: int) -> dict[str, Floats]:
    if k < 1 or (k != 2 and svm_type not in CLASSIFIERS):
        raise header.error("nr_class", f"cannot be {k} for {svm_type}")
    n_pairs = k * (k - 1) // 2
    counts, optional = {"rho": n_pairs}, {"probA": 1}
    if svm_type in CLASSIFIERS:
        counts, optional = counts | {"label": k, "nr_sv": k}, {"probA": n_pairs, "probB": n_pairs}
    elif svm_type == "one_class":
        optional = {"prob_density_marks": N_MARKS}
    if optional.keys() & header.lines.keys():
        counts |= optional
    return {key: header.numbers(key, count) for key, count in counts.items()}


def read_model(path: PathLike) -> LibsvmModel:
    with opened(path) as file:
        header = _Header(file, path)
        svm_type = header.choice("svm_type", list(TYPES))
        name, parameters = KERNELS[header.choice("kernel_type", list(KERNELS))]
        kernel = kernel_named(name, **{key: header.numbers(key).item() for key in parameters})
        k, total = header.numbers("nr_class").item(), header.numbers("total_sv").item()
        lists = _read_lists(header, svm_type, k)
        vectors, lines = read_rows(file, path, header.end + 1, Grammar(n_labels=k - 1))
    if len(lines) != total:
        raise header.error("total_sv", f"is {total}, but {len(lines)} support vectors follow")
    if "nr_sv" in lists and lists["nr_sv"].sum() != total:
        raise header.error("nr_sv", "must add up to total_sv")
    if not kernel.built_in:
        vectors = sp.csr_array(serials_of(vectors, 2**31, path, header.end + 1)[:, None] * 1.0)
    return LibsvmModel(svm_type, kernel, vectors, lines.T, lists)
