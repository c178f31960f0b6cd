"""The bare `karush fit` on public tables, beside a linear model and gradient boosting.

Each table is split at random, a quarter for testing. karush gets the rest as a CSV file and only
the target's name. The peers are scikit-learn's, with their defaults.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn import datasets, metrics
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import karush

#: Where Debian's r-cran-mlbench and r-cran-kernlab put their data.
DEBIAN_R = Path("/usr/lib/R/site-library")
#: A larger table is sampled.
MOST_ROWS = 60_000
#: A small table is split several times, until about so many rows have been tested.
TESTED_ROWS, MOST_SPLITS = 1000, 5
CONTENDERS = "karush", "linear", "boosting"


def csv(name: str, drop: tuple[str, ...], options: argparse.Namespace) -> pd.DataFrame:
    path = options.data / "files" / f"{name}.csv"
    return pd.read_csv(path, sep=None, engine="python").drop(columns=list(drop))


def npz(name: str, options: argparse.Namespace) -> pd.DataFrame:
    arrays = np.load(options.data / f"{name}.npz")
    return pd.DataFrame(arrays["X"]).add_prefix("x").assign(y=arrays["y"])


def letters(options: argparse.Namespace) -> pd.DataFrame:
    """As 26 whole numbers, its classes would be taken for a quantity."""
    frame = npz("letter", options)
    return frame.assign(y=[chr(ord("A") + code) for code in pd.factorize(frame.y, sort=True)[0]])


def rda(package: str, name: str, options: argparse.Namespace) -> pd.DataFrame:
    import rdata

    with warnings.catch_warnings(action="ignore"):  # about the files' encoding
        frame = rdata.read_rda(options.r_library / package / "data" / f"{name}.rda")[name]
    return frame.rename(columns=str)


def bundled(name: str, _: argparse.Namespace) -> pd.DataFrame:
    return getattr(datasets, f"load_{name}")(as_frame=True).frame


class Table(NamedTuple):
    read: Callable[[argparse.Namespace], pd.DataFrame]
    target: str
    #: Whether the design of `karush fit` was tried on it while that was being made.
    seen: bool = False


TABLES = {
    "bank": Table(partial(csv, "bank-additional", ("duration",)), "y", seen=True),
    "titanic": Table(partial(csv, "titanic", ("PassengerId",)), "Survived", seen=True),
    "winequality": Table(partial(csv, "winequality-red", ()), "quality", seen=True),
    "california": Table(partial(csv, "california_housing", ()), "median_house_value", seen=True),
    "diamonds": Table(partial(npz, "diamonds"), "y", seen=True),
    "cpusmall": Table(partial(npz, "cpusmall"), "y", seen=True),
    "magic": Table(partial(npz, "magic04"), "y", seen=True),
    "usps": Table(partial(npz, "usps"), "y", seen=True),
    "spam": Table(partial(rda, "kernlab", "spam"), "type", seen=True),
    "pima": Table(partial(rda, "mlbench", "PimaIndiansDiabetes"), "diabetes", seen=True),
    "vehicle": Table(partial(rda, "mlbench", "Vehicle"), "Class", seen=True),
    "penguins": Table(partial(csv, "penguins", ()), "species"),
    "letter": Table(letters, "y"),
    "covtype": Table(partial(npz, "covtype"), "y"),
    "ijcnn1": Table(partial(npz, "ijcnn1"), "y"),
    "satellite": Table(partial(rda, "mlbench", "Satellite"), "classes"),
    "dna": Table(partial(rda, "mlbench", "DNA"), "Class"),
    "sonar": Table(partial(rda, "mlbench", "Sonar"), "Class"),
    "soybean": Table(partial(rda, "mlbench", "Soybean"), "Class"),
    "caravan": Table(partial(rda, "kernlab", "ticdata"), "CARAVAN"),
    "digits": Table(partial(bundled, "digits"), "target"),
    "breast-cancer": Table(partial(bundled, "breast_cancer"), "target"),
    "diabetes": Table(partial(bundled, "diabetes"), "target"),
}


def run_karush(train: Path, target: str, seed: int) -> tuple[object, dict]:
    """The model, and what the command printed."""
    model = train.with_suffix(".karush")
    command = [sys.executable, "-c", "from karush.cli.main import main; main()", "fit", train]
    command += ["--target", target, "--seed", str(seed), "--json", "-o", model]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return karush.load(model), json.loads(printed)


def peers(classifies: bool) -> Iterator[object]:
    """The linear model, and boosting."""
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_exclude="category")),
        (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_include="category")),
    )
    yield make_pipeline(columns, LogisticRegression(max_iter=1000) if classifies else Ridge())
    boosting = HistGradientBoostingClassifier if classifies else HistGradientBoostingRegressor
    yield boosting(random_state=0)


def for_peers(frame: pd.DataFrame) -> pd.DataFrame:
    """Words are categories. Columns with more of them than boosting allows are left out."""
    words = frame.select_dtypes(exclude=["number", "bool"])
    many = [name for name in words if words[name].nunique() > 255]
    return frame.astype(dict.fromkeys(words, "category")).drop(columns=many)


def judged(model: object, X: pd.DataFrame, y: pd.Series, classifies: bool) -> dict[str, float]:
    """In points: accuracy or R², AUC for two classes, and the relative error of positive values."""
    predicted = model.predict(X)
    if not classifies:
        error = metrics.mean_absolute_percentage_error(y, predicted) if y.min() > 0 else np.nan
        return {"score": 100 * metrics.r2_score(y, predicted), "MAPE": 100 * error}
    found = {"score": 100 * metrics.accuracy_score(y, predicted)}
    if len(model.classes_) == 2:
        chances = model.predict_proba(X)[:, 1]
        found["AUC"] = 100 * metrics.roc_auc_score(y == model.classes_[1], chances)
    return found


def race(frame: pd.DataFrame, target: str, seed: int, folder: Path) -> dict[str, object]:
    train, test = train_test_split(frame, test_size=0.25, random_state=seed)
    train.to_csv(path := folder / "train.csv", index=False)
    started = time.perf_counter()
    model, printed = run_karush(path, target, seed)
    result = {"seconds": time.perf_counter() - started, "kernel": printed["parameters"]["kernel"]}
    classifies, X = printed["task"] == "classification", for_peers(frame.drop(columns=target))
    with warnings.catch_warnings(action="ignore"):  # about far rows, and the peers' convergence
        found = [judged(model, test, test[target], classifies)]
        for peer in peers(classifies):
            peer.fit(X.loc[train.index], train[target])
            found.append(judged(peer, X.loc[test.index], test[target], classifies))
    for name, each in zip(CONTENDERS, found, strict=True):
        result |= {f"{name} {metric}": value for metric, value in each.items()}
    return result


def measure(name: str, options: argparse.Namespace) -> dict[str, object]:
    table = TABLES[name]
    frame = table.read(options).dropna(subset=table.target)
    frame = frame.sample(min(len(frame), MOST_ROWS), random_state=0).reset_index(drop=True)
    n_splits = options.splits or int(np.clip(-(-4 * TESTED_ROWS // len(frame)), 1, MOST_SPLITS))
    with tempfile.TemporaryDirectory() as folder:
        # Read back from text, every contender has the same types.
        frame.to_csv(path := Path(folder, "all.csv"), index=False)
        frame = pd.read_csv(path)
        races = pd.DataFrame(race(frame, table.target, s, Path(folder)) for s in range(n_splits))
    means = races.mean(numeric_only=True).to_dict()
    size = f"{len(frame):,} × {frame.shape[1] - 1}"
    return {
        "name": name,
        "size": size,
        "seen": table.seen,
        "kernel": races.kernel.mode()[0],
    } | means


def line(result: dict[str, object]) -> str:
    def three(metric: str) -> str:
        values = [result.get(f"{name} {metric}", np.nan) for name in CONTENDERS]
        return "" if np.isnan(values[0]) else " / ".join(f"{value:.1f}" for value in values)

    cells = [result["name"] + "*" * result["seen"], result["size"], result["kernel"]]
    cells += [three("score"), three("AUC"), three("MAPE"), f"{result['seconds']:.1f}"]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tables", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of data sets")
    parser.add_argument("--r-library", type=Path, default=DEBIAN_R, help="that of R's packages")
    parser.add_argument("--splits", type=int, help="by default 1, or up to 5 of a small table")
    parser.add_argument("tables", nargs="*", help=f"by default all: {', '.join(TABLES)}")
    options, results = parser.parse_args(), []
    if unknown := set(options.tables) - TABLES.keys():
        parser.error(f"no table is called {', '.join(sorted(unknown))}")
    print(f"Scores are {' / '.join(CONTENDERS)}. A star marks a table that shaped the design.\n")
    print("| Table | Size | Kernel | Accuracy or R² | AUC | MAPE | Seconds |\n" + "|---" * 7 + "|")
    for name in options.tables or TABLES:
        try:
            results.append(measure(name, options))
        except FileNotFoundError as error:
            print(f"{name} is skipped, as {error.filename} is missing.", file=sys.stderr)
            continue
        print(line(results[-1]), flush=True)
    if not results:
        sys.exit("No table was found. benchmarks/README.md says where to get them.")
    frame = pd.DataFrame(results)
    for title, part in ("all", frame), ("unstarred", frame[~frame.seen]):
        for peer in CONTENDERS[1:] if len(part) else ():
            lead = part["karush score"] - part[f"{peer} score"]
            print(
                f"\nOver {peer}, on {title} {len(part)} tables: {lead.mean():+.2f} points on "
                f"average, and {lead.min():+.2f} at worst ({part.name[lead.idxmin()]})."
            )


if __name__ == "__main__":
    main()
