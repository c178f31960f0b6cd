"""karush report: one page, which loads nothing and runs nothing."""

from base64 import b64encode
from collections.abc import Iterable, Iterator
from html import escape
from types import SimpleNamespace

import numpy as np
from sklearn.base import BaseEstimator

from karush.cli import figures
from karush.cli.certify import Encoded, encoded, recomputed
from karush.cli.errors import warn
from karush.cli.inputs import model_of
from karush.cli.scoring import scores
from karush.cli.sections import Section, abridged, sections
from karush.cli.summary import summarise
from karush.cli.terminal import show, working
from karush.estimators.storage import restore
from karush.multiclass import class_pairs
from karush.runtime.archive import Plain
from karush.runtime.arrays import Floats, Given, Indices, Matrix
from karush.runtime.files import replacing
from karush.tables.cells import counted
from karush.tables.encode import ClassColumn
from karush.tables.model import TableModel

#: With more classes, a table of their confusions is too large to read.
_MOST_CLASSES = 30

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
figure {{ margin: 0 }}
img {{ width: 100% }}
</style>
<h1>{title}</h1>
{sections}
<h2>Plots</h2>
<div class="plots">{plots}</div>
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


def _confusions(target: ClassColumn, y: Indices, predicted: Indices) -> Section:
    names = [*target.spellings, "(another label)"][: len(target.levels) + int(y.min() < 0)]
    counts = np.zeros((len(names), len(target.levels)), int)
    np.add.at(counts, (y, predicted), 1)
    rows = [[name, *map("{:,}".format, row)] for name, row in zip(names, counts, strict=True)]
    return Section("Confusions", rows, ["actual ↓  predicted →", *target.spellings])


def _plots(model: TableModel, data: Encoded, predicted: Floats) -> Iterator[str]:
    estimator, y = restore(model.estimator), data.actual
    if y is not None and not isinstance(model.target, ClassColumn):
        yield _figure("Predictions against the truth.", figures.agreement, y, predicted)
        yield _figure("Errors.", figures.histogram, predicted - y, "predicted − actual", (0,))
        return
    if y is None:
        values = estimator.decision_function(data.X)
        yield _figure("Outliers are below 0.", figures.histogram, values, "decision value", (0,))
        return
    caption = "Margins. A row below 1 would be a support vector, and below 0 is on the wrong side."
    margins = _margins(estimator, data.X, y)
    yield _figure(caption, figures.histogram, margins, "least y·f(x)", (0, 1))
    if model.calibrated:
        confidence = model.probabilities(data.X)[np.arange(len(y)), predicted]
        caption = "Calibration. Honest probabilities lie in the band about the diagonal."
        yield _figure(caption, figures.reliability, confidence, predicted == y)


def _margins(estimator: BaseEstimator, X: Matrix, y: Indices) -> Floats:
    """Each row's least signed value, over the decision functions that involve its class."""
    k, known = len(estimator.classes_), y >= 0
    if pairwise := hasattr(estimator, "decision_function_shape"):
        estimator.decision_function_shape = "ovo"
    values = estimator.decision_function(X).reshape(len(known), -1)
    if pairwise or k == 2:
        positive, negative = np.eye(k)[class_pairs(k).T]
        signs = (positive - negative).T[y]
    else:
        signs = 2 * np.eye(k)[y] - 1
    return np.where(signs, signs * values, np.inf).min(axis=1)[known]


def _page(model: TableModel, given: SimpleNamespace) -> tuple[str, dict[str, Plain]]:
    summary, data, name = summarise(model), encoded(model, given), given.data.name
    predicted = model.predictions(data.X)
    certificate, rows = recomputed(model, data), counted(len(predicted))
    notes, title = [f"In {name}, {note}" for note in data.notes], f"Scores on the {rows} of {name}"
    if "reason" in certificate:
        for note in abridged(data.notes):
            warn(note)
        notes.append(f"The certificate is the fit's own, as {name} is not the training data.")
    else:
        summary["certificate"] = certificate
        title += ", which flatter the model, as it was fitted to them"
        notes = []
    summary["notes"] = [*summary.get("notes", ()), *notes]
    if data.actual is not None:
        results = {"this SVM": scores(model.target, data.actual, predicted)}
        summary["scores"] = {"title": title, "rows": len(predicted), "results": results}
    tables, plots = sections(summary), list(_plots(model, data, predicted))
    target = model.target
    if (
        data.y is not None
        and isinstance(target, ClassColumn)
        and len(target.levels) <= _MOST_CLASSES
    ):
        tables.append(_confusions(target, data.y, predicted))
    if "tried" in summary.get("tuning", ()):
        caption = "Tuning. The score of each setting that was tried."
        plots.append(_figure(caption, figures.search, summary["tuning"]))
    title = escape(f"{given.model.name} on {name}")
    return _PAGE.format(
        title=title, sections="".join(map(_table, tables)), plots="".join(plots)
    ), summary


def report(given: SimpleNamespace) -> None:
    figures.figure_class()  # which says at once if matplotlib is missing
    with working("Writing the report"):
        page, summary = _page(model_of(given), given)
    with replacing(given.output) as file:
        file.write(page.encode())
    shown = {key: summary[key] for key in ("scores", "certificate") if key in summary}
    show(shown | {"output": str(given.output)}, given.json)
