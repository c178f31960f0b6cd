"""karush report: one page, which loads nothing and runs nothing."""

from base64 import b64encode
from collections.abc import Iterable, Iterator
from html import escape
from types import SimpleNamespace

import numpy as np

from karush.cli import figures
from karush.cli.certify import encoded, recomputed
from karush.cli.errors import warn
from karush.cli.explain import importance
from karush.cli.inputs import model_of
from karush.cli.scoring import Guess, scores, shown_metrics
from karush.cli.sections import Section, Summary, abridged, figure, sections
from karush.cli.summary import summarise
from karush.cli.terminal import show, working
from karush.model import Model
from karush.multiclass import class_pairs
from karush.runtime.archive import Plain
from karush.runtime.arrays import Floats, Given, Indices, Matrix
from karush.runtime.files import replacing
from karush.tables.cells import counted
from karush.tables.encode import ClassColumn
from karush.tables.model import TableModel

#: With more classes, a table of their confusions is too large to read.
_MOST_CLASSES = 30
_MOST_BARS = 20

_PAGE = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
body {{ font: 15px/1.5 system-ui, sans-serif; color: #1a202c; background: white;
        max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }}
h2 {{ font-size: 1.05rem; margin: 1.8rem 0 .4rem; border-bottom: 1px solid #cbd5e0 }}
section {{ overflow-x: auto }}
td, th {{ padding: .1rem 1.4rem .1rem 0; text-align: left; vertical-align: top }}
th, td:first-child:not(:only-child), figcaption {{ color: #4a5568; font-weight: normal }}
td:first-child:not(:only-child) {{ white-space: nowrap }}
.figures :is(td, th):not(:first-child) {{ text-align: right; font-variant-numeric: tabular-nums }}
.plots {{ display: grid; gap: 1.5rem;
          grid-template-columns: repeat(auto-fill, minmax(19rem, 1fr)) }}
.track {{ width: 60%; vertical-align: middle }}
.bar {{ height: .8rem; background: #2b6cb0; print-color-adjust: exact }}
figure {{ margin: 0 }}
img {{ width: 100% }}
</style>
<h1>{title}</h1>
{sections}
<h2>Plots of the {rows}</h2>
<div class="plots">{plots}</div>
{closing}
</html>
"""


def _table(section: Section) -> str:
    def row(tag: str, cells: Iterable[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>\n"

    opening = f'<table class="figures">{row("th", section.header)}' if section.header else "<table>"
    body = "".join(row("td", cells) for cells in section.rows)
    return f"<h2>{escape(section.title)}</h2>\n<section>{opening}{body}</table></section>\n"


def _figure(caption: str, *drawing: Given) -> str:
    source = f"data:image/png;base64,{b64encode(figures.png(*drawing)).decode()}"
    return f'<figure><img src="{source}" alt="A plot"><figcaption>{caption}</figcaption></figure>\n'


def _confusions(target: ClassColumn, y: Indices, predicted: Indices, data: str) -> Section:
    names = [*target.spellings, "(another label)"][: len(target.levels) + int(y.min() < 0)]
    counts = np.zeros((len(names), len(target.levels)), int)
    np.add.at(counts, (y, predicted), 1)
    rows = [[name, *map("{:,}".format, row)] for name, row in zip(names, counts, strict=True)]
    return Section(
        f"Confusion matrix of {data}", rows, ["actual ↓  predicted →", *target.spellings]
    )


def _bars(importances: list[Summary]) -> str:
    """They are HTML, and not a plot, so that the browser draws the columns' names."""
    (_, what), shown = importances[0], importances[:_MOST_BARS]
    longest, lines = max(abs(each[what]) for each in shown) or 1.0, []
    for each in shown:
        bar = f'<div class="bar" style="width: {max(each[what], 0) / longest:.1%}"></div>'
        cells = f"<td>{escape(each['column'])}</td><td>{figure(each[what])}</td>"
        lines.append(f'<tr>{cells}<td class="track">{bar}</td></tr>\n')
    some = f" (the first {len(shown)} of {len(importances):,})" * (len(shown) < len(importances))
    title = f"Column importance: the {what} when each is shuffled{some}"
    return f'<h2>{title}</h2>\n<section><table class="figures">{"".join(lines)}</table></section>\n'


def _plots(model: TableModel, X: Matrix, guess: Guess | None) -> Iterator[str]:
    if guess is None:
        caption = "Anomaly scores. Anomalies are above 0."
        yield _figure(caption, figures.histogram, -model.decisions(X), "anomaly score", (0,))
        return
    if model.kind == "regression":
        yield _figure("Predictions against the truth.", figures.agreement, guess)
        yield _figure("Residuals. A curve or a funnel shows a pattern.", figures.residuals, guess)
        errors = guess.truth - guess.predicted
        yield _figure(
            "The residuals' spread.", figures.histogram, errors, "actual − predicted", (0,)
        )
        return
    assert isinstance(model.target, ClassColumn)
    sought = "each class against the rest"
    if guess.positive is not None:
        sought = f"the class {escape(model.target.spellings[guess.positive])}"
    if guess.against_the_rest():
        dots = f"for {sought}. A dot marks the model's own labels."
        yield _figure(f"ROC curve, {dots}", figures.roc, guess)
        yield _figure(f"Precision and recall, {dots}", figures.precision_recall, guess)
    if model.calibrated:
        caption = "Calibration. Honest probabilities lie in the band about the diagonal."
        yield _figure(caption, figures.reliability, guess)
    caption = "Margins. A row below 1 would be a support vector, and below 0 is on the wrong side."
    margins = _margins(model.estimator.model, X, guess.truth)
    yield _figure(caption, figures.histogram, margins, "least y·f(x)", (0, 1))


def _margins(svm: Model, X: Matrix, y: Indices) -> Floats:
    """Each row's least signed value, over the decision functions that involve its class."""
    k, known, values = svm.n_classes, y >= 0, svm.decisions(X)
    if k == 2 or not svm.spec.linear:
        positive, negative = np.eye(k)[class_pairs(k).T]
        signs = (positive - negative).T[y]
    else:
        signs = 2 * np.eye(k)[y] - 1
    return np.where(signs, signs * values, np.inf).min(axis=1)[known]


def _page(model: TableModel, given: SimpleNamespace) -> tuple[str, dict[str, Plain]]:
    summary, data, name = summarise(model), encoded(model, given), given.data.name
    certificate, n_rows = recomputed(model, data), data.X.shape[0]
    notes, rows = [f"In {name}, {note}" for note in data.notes], f"{counted(n_rows)} of {name}"
    if "reason" in certificate:
        for note in abridged(data.notes):
            warn(note)
        notes.append(f"The certificate is the fit's own, as {name} is not the training data.")
    else:
        summary["certificate"] = certificate
        rows += ", which flatter the model, as it was fitted to them"
        notes = []
    summary["notes"] = [*summary.get("notes", ()), *notes]
    guess = None if data.actual is None else Guess.of(model, data.X, data.actual)
    if guess:
        results = {"this SVM": scores(guess, shown_metrics(model, guess, None))}
        summary["scores"] = {"title": f"Scores on the {rows}", "rows": n_rows, "results": results}
    last = {key: summary[key] for key in ("certificate", "notes")}
    tables = list(map(_table, sections({k: v for k, v in summary.items() if k not in last})))
    plots, closing = list(_plots(model, data.X, guess)), list(map(_table, sections(last)))
    target = model.target
    if guess and isinstance(target, ClassColumn) and len(target.levels) <= _MOST_CLASSES:
        tables.append(_table(_confusions(target, guess.truth, guess.predicted, name)))
    if n_rows > 1:
        closing.insert(0, _bars(importance(model, data)))
    if len(summary.get("tuning", {}).get("tried", ())) > 1:
        caption = "Tuning. The star marks the chosen setting, which no other clearly beat."
        plots.append(_figure(caption, figures.search, summary["tuning"]))
    title = escape(f"{given.model.name} on {name}")
    parts = {"sections": tables, "plots": plots, "closing": closing}
    return _PAGE.format(
        title=title, rows=escape(rows), **{k: "".join(v) for k, v in parts.items()}
    ), summary


def report(given: SimpleNamespace) -> None:
    figures.figure_class()  # which says at once if matplotlib is missing
    with working("Writing the report"):
        page, summary = _page(model_of(given), given)
    with replacing(given.output) as file:
        file.write(page.encode())
    shown = {key: summary[key] for key in ("scores", "certificate") if key in summary}
    show(shown | {"output": str(given.output)}, given.json)
