"""Tables on which `karush fit` could flatter itself, ignore a column, or take too long."""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from benchmarks.many_rows import _waves
from benchmarks.tables import run_karush

#: Where Debian's package `fortunes` puts its sayings, with a file for each topic.
DEBIAN_FORTUNES = Path("/usr/share/games/fortunes")
TOPICS = "computers", "law", "politics", "science", "sports", "food", "love", "work"


def printed_and_true(train: pd.DataFrame, new: pd.DataFrame, folder: Path) -> str:
    """Accuracy or R², as the command prints it and on the new rows."""
    train.to_csv(path := folder / "train.csv", index=False)
    started = time.perf_counter()
    model, printed = run_karush(path, "y", 0)
    seconds, held_out = time.perf_counter() - started, printed["held_out"]
    metric, score = next(iter(held_out["results"]["this SVM"].items()))
    low, high = held_out["intervals"][metric]
    with warnings.catch_warnings(action="ignore"):  # about far rows
        true = model.score(new, new.y)
    return (
        f"{metric} {score:.3f} ({low:.3f} to {high:.3f}) printed, {true:.3f} on new rows; split "
        f"{printed['choices'][0]['value']}; {printed['parameters']['kernel']}; {seconds:.0f} s"
    )


def customers(folder: Path, options: argparse.Namespace) -> str:
    """250 customers with 10 like rows each, and a label that their traits only partly explain."""

    def table(seed: int, n: int) -> pd.DataFrame:
        rng = np.random.default_rng(seed)
        traits, who = rng.normal(size=(n, 6)), np.repeat(np.arange(n), 10)
        y = traits[:, 0] + 2 * rng.normal(size=n) > 0
        frame = pd.DataFrame(traits[who] + rng.normal(0, 0.1, (len(who), 6))).add_prefix("x")
        return frame.assign(customer_id=who, y=y[who]).sample(frac=1, random_state=0)

    return printed_and_true(table(options.seed, 250), table(1000, 2000), folder)


def sales(folder: Path, options: argparse.Namespace) -> str:
    """Four years of daily sales, with growth, seasons and drift. The fifth year is new."""
    rng = np.random.default_rng(options.seed)
    days = pd.date_range("2019-01-01", "2023-12-31")
    t, promotion = np.arange(len(days)), rng.random(len(days)) < 0.1
    y = 100 + 0.05 * t + 15 * np.sin(2 * np.pi * t / 365.25) + 12 * (days.day_of_week > 4)
    y += 20 * promotion + np.cumsum(rng.normal(0, 0.3, len(t))) + rng.normal(0, 5, len(t))
    frame = pd.DataFrame({"date": days.astype(str), "promotion": promotion, "y": y})
    return printed_and_true(frame[:-365], frame[-365:], folder)


def text(folder: Path, options: argparse.Namespace) -> str:
    """The topics of sayings, beside scikit-learn's TF-IDF and linear SVM."""
    if not options.fortunes.is_dir():
        return f"skipped, as {options.fortunes} is missing. Install Debian's fortunes."
    files = {topic: (options.fortunes / topic).read_text("latin-1") for topic in TOPICS}
    rows = [(" ".join(s.split()), y) for y, file in files.items() for s in file.split("\n%\n")]
    train, new = train_test_split(pd.DataFrame(rows, columns=["saying", "y"]), random_state=0)
    peer = make_pipeline(TfidfVectorizer(), LinearSVC()).fit(train.saying, train.y)
    return f"{printed_and_true(train, new, folder)}; the peer {peer.score(new.saying, new.y):.3f}"


def million(folder: Path, options: argparse.Namespace) -> str:
    """A million rows of 18 numbers, in a CSV file."""

    def table(n: int, seed: int) -> pd.DataFrame:
        X, y = _waves(n, seed)
        y = y.round(4) if options.regression else y > 0
        return pd.DataFrame(X.round(4)).add_prefix("x").assign(y=y)

    return printed_and_true(table(10**6, 0), table(50_000, 1), folder)


def main() -> None:
    cases = {case.__name__: case for case in (customers, sales, text, million)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.traps", description=__doc__)
    parser.add_argument("--fortunes", type=Path, default=DEBIAN_FORTUNES, help="their folder")
    parser.add_argument("--regression", action="store_true", help="for the million rows")
    parser.add_argument("--seed", type=int, default=0, help="for the customers and the sales")
    parser.add_argument("cases", nargs="*", help=f"by default all: {', '.join(cases)}")
    options = parser.parse_args()
    if unknown := set(options.cases) - cases.keys():
        parser.error(f"no case is called {', '.join(sorted(unknown))}")
    for name in options.cases or cases:
        with tempfile.TemporaryDirectory() as folder:
            print(f"{name}: {cases[name](Path(folder), options)}", flush=True)


if __name__ == "__main__":
    main()
