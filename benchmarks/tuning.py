"""Cross-validated searches: SVCCV and SVRCV beside GridSearchCV over each library's estimator."""

import multiprocessing
import sys
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path
from statistics import geometric_mean
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from joblib.externals.loky import get_reusable_executor
from sklearn.datasets import load_svmlight_file
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold
from sklearn.preprocessing import minmax_scale

from benchmarks.data import load, sample
from benchmarks.report import table

STANDARD = {"C": 2.0 ** np.arange(-5, 16, 2), "gamma": 2.0 ** np.arange(-15, 4, 2)}
PEERS = {"sklearn": "sklearn.svm", "intel": "sklearnex.svm"}
#: GridSearchCV over each of these is timed, as well as karush's own searches.
LIBRARIES = {**PEERS, "karush-grid": "karush"}
FULL, DEFAULT = "karush-cv", "karush-default"


class Search(NamedTuple):
    #: A workload of workloads.toml whose data to use, or None for a file of LIBSVM's guide.
    workload: str | None
    estimator: str
    grid: dict[str, Any]
    #: The peers that are timed. One that is several times slower on a single fit is left out.
    peers: tuple[str, ...]


def _five_by_five(gamma: float) -> dict[str, Any]:
    return {"C": 4.0 ** np.arange(-1, 4), "gamma": gamma * 4.0 ** np.arange(-3, 2)}


SEARCHES = {
    "svmguide1": Search(None, "SVC", STANDARD, ("sklearn", "intel")),
    "magic04": Search("magic-nu", "SVC", _five_by_five(2.0**-3), ("intel",)),
    "usps": Search("usps", "SVC", _five_by_five(2.0**-7), ("sklearn", "intel")),
    "cpusmall": Search("cpusmall-nusvr", "SVR", _five_by_five(2.0**-4), ("intel",)),
    "svmguide2": Search(None, "SVC", STANDARD, ("sklearn",)),
    "svmguide3": Search(None, "SVC", STANDARD, ("sklearn",)),
}
RACED = ("svmguide1", "magic04", "usps", "cpusmall")


def _data(name: str, folder: Path) -> tuple[Any, Any]:
    if workload := SEARCHES[name].workload:
        return load(workload, folder)[:2]
    X, y = load_svmlight_file(folder / "files" / name)
    return minmax_scale(X.toarray(), (-1, 1)), y


def _build(contender: str, search: Search, grid: dict[str, Any]) -> Any:
    # Some of the sets are sorted.
    folds = (KFold if search.estimator == "SVR" else StratifiedKFold)(
        5, shuffle=True, random_state=0
    )
    if contender in LIBRARIES:
        estimator = getattr(import_module(LIBRARIES[contender]), search.estimator)()
        return GridSearchCV(estimator, grid, cv=folds, n_jobs=2)
    given = {"Cs": grid["C"], "gammas": grid["gamma"]} if contender == FULL else {}
    given |= {"epsilon": 0.1} if search.estimator == "SVR" else {}
    return getattr(import_module("karush"), search.estimator + "CV")(cv=folds, n_jobs=2, **given)


def _measure(contender: str, name: str, folder: Path) -> dict[str, float]:
    """The best of three searches, or of fewer if they are slow, once workers and code are warm."""
    search, (X, y) = SEARCHES[name], _data(name, folder)
    corners = {key: values[[0, -1]] for key, values in search.grid.items()}
    _build(contender, search, corners).fit(*sample(X, y, 1500))
    times: list[float] = []
    while len(times) < 3 and sum(times) < 4:
        start = perf_counter()
        fitted = _build(contender, search, search.grid).fit(X, y)
        times.append(perf_counter() - start)
    get_reusable_executor(reuse=True).shutdown()
    cells = len(fitted.cv_results_["params"])
    return {"time": min(times), "score": float(fitted.best_score_), "cells": cells}


def run(options: Namespace) -> dict[str, Any]:
    results: dict[str, Any] = {}
    for name, search in SEARCHES.items():
        peers = [peer for peer in search.peers if peer in options.contenders]
        ours = [FULL, *["karush-grid"] * (name in RACED), *[DEFAULT] * (search.grid is STANDARD)]
        for contender in ours + peers:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                measures = process.submit(_measure, contender, name, options.data).result()
            results.setdefault(name, {})[contender] = measures
            print(name, contender, measures, file=sys.stderr)
    return results


def _peer(results: dict[str, Any]) -> str:
    """The fastest peer, or karush under GridSearchCV if none ran."""
    ran = [peer for peer in PEERS if peer in results] or ["karush-grid", FULL]
    return min((name for name in ran if name in results), key=lambda name: results[name]["time"])


def markdown(run: dict[str, Any]) -> str:
    rows, ratios = [], []
    for name in RACED:
        ours, own, peer = (run[name][key] for key in (FULL, "karush-grid", _peer(run[name])))
        ratios.append((peer["time"] / ours["time"], own["time"] / ours["time"]))
        rows.append(
            [
                name,
                f"{ours['time']:.3g}",
                f"{peer['time']:.3g} ({_peer(run[name])})",
                f"{ratios[-1][0]:.1f}x",
                f"{own['time']:.3g}",
                f"{ratios[-1][1]:.1f}x",
                f"{ours['score']:.4f} / {peer['score']:.4f}",
            ]
        )
    over_peer, over_own = (
        f"**{geometric_mean(column):.1f}x**" for column in zip(*ratios, strict=True)
    )
    rows.append(["**geometric mean**", "", "", over_peer, "", over_own, ""])
    header = ["Grid", "karush, s", "Best peer, s", "Ratio", "GridSearchCV on karush, s", "Ratio"]
    defaults = [
        [
            name,
            f"{found[DEFAULT]['score']:.2%}",
            f"{found[FULL]['score']:.2%}",
            str(found[DEFAULT]["cells"]),
            f"{found[DEFAULT]['time']:.3g}",
            f"{found[DEFAULT]['time'] / found[FULL]['time']:.2f}",
            f"{found[DEFAULT]['time'] / found[_peer(found)]['time']:.3f}",
        ]
        for name, found in run.items()
        if DEFAULT in found
    ]
    shares = ["Share of karush's grid time", "Share of the peer's"]
    return "\n\n".join(
        [
            "### Grid searches",
            table([*header, "Best score, karush / peer"], rows),
            "### The default search, beside the standard grid of 110 cells",
            table(["Data", "Best accuracy", "The grid's", "Cells", "Time, s", *shares], defaults),
        ]
    )
