"""A summary as titled rows of text, so that the terminal and the report say the same."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from karush.tables.cells import counted

#: What a command has to say, or a part of it, as its JSON has it.
Summary: TypeAlias = dict[str, Any]

#: A table may have thousands of columns, and something to say of each.
_MOST_TEXTS = 30


class Section(NamedTuple):
    title: str
    rows: list[list[str]]
    #: If there is one, the columns after the first hold figures.
    header: Sequence[str] = ()


def _figure(value: object) -> str:
    if not isinstance(value, float):
        return f"{value:,}" if type(value) is int else str(value)
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"


def abridged(texts: list[str]) -> list[str]:
    rest = len(texts) - _MOST_TEXTS
    return [*texts[:_MOST_TEXTS], f"and {rest:,} more"] if rest > 1 else texts


def _some(names: list[str]) -> str:
    return ", ".join(abridged(names))


def _grouped(described: dict[str, str]) -> list[list[str]]:
    """A row for each description, after the names that have it."""
    groups: dict[str, list[str]] = {}
    for name, description in described.items():
        groups.setdefault(description, []).append(name)
    return [[_some(names), description] for description, names in groups.items()]


def _sized(column: Summary) -> str:
    """A column's name, and the number of its features if it makes several."""
    features = column.get("levels") or column.get("parts")
    return f"{column['name']} ({len(features)})" if features else column["name"]


def _data_rows(summary: Summary) -> list[list[str]]:
    task = f"{summary['task']} of {summary['target']}: {summary['why']}"
    rows = [["task", task], ["rows", _figure(summary["rows"])]]
    for kind in "numeric", "vector", "categorical", "indexed":
        names = [_sized(column) for column in summary["columns"] if column["kind"] == kind]
        rows += [[kind, _some(names)]] if names else []
    aside = abridged([f"{names}: {why}" for names, why in _grouped(summary["set_aside"])])
    rows += [["" if place else "set aside", line] for place, line in enumerate(aside)]
    return rows


def _model_rows(summary: Summary) -> list[list[str]]:
    parameters = (f"{name}={_figure(value)}" for name, value in summary["parameters"].items())
    rows = [[summary["estimator"], ", ".join(parameters)]]
    if tuning := summary.get("tuning"):
        rows.append(["tuning", tuning["description"]])
    if summary["classes"]:
        calibrated = "; probabilities are calibrated" if summary["calibrated"] else ""
        rows.append(["classes", _some(summary["classes"]) + calibrated])
    vectors = summary["support_vectors"]
    size = "" if vectors is None else f", {counted(vectors, 'support vector')}"
    return [*rows, ["size", counted(summary["features"], "feature") + size]]


def _score_section(scores: Summary) -> Section:
    results = scores["results"]
    rows = [
        [name, *(f"{v:.4f}" if abs(v) < 10 else _figure(v) for v in each.values())]
        for name, each in results.items()
    ]
    return Section(scores["title"], rows, ["", *next(iter(results.values()))])


def _certificate_section(certificate: Summary) -> Section:
    title = (
        "Certificate, recomputed from the data" if certificate.get("recomputed") else "Certificate"
    )
    rows = [["status", str(certificate["status"])]]
    if "reason" in certificate:
        return Section(title, [*rows, ["reason", certificate["reason"]]])
    if certificate["pairs"]:
        rows[0][1] += f" (the figures are for the worst of {certificate['pairs']} class pairs)"
    rows += [
        ["relative gap", f"{certificate['gap']:.2e}"],
        ["KKT violation", f"{certificate['kkt_violation']:.2e}"],
        ["primal, dual", f"{certificate['primal']:.9g}, {certificate['dual']:.9g}"],
    ]
    if certificate.get("restricted"):
        rows.append(["restricted", "to the span of the support vectors, by --max-vectors"])
    return Section(title, rows)


def sections(summary: Summary) -> list[Section]:
    """A section for each part that the summary has."""
    found = []
    if "columns" in summary:
        found.append(Section("Data", _data_rows(summary)))
    if "estimator" in summary:
        found.append(Section("Model", _model_rows(summary)))
    found += [_score_section(summary[key]) for key in ("held_out", "scores") if summary.get(key)]
    if "certificate" in summary:
        found.append(_certificate_section(summary["certificate"]))
    if summary.get("notes"):
        found.append(Section("Notes", [[note] for note in abridged(summary["notes"])]))
    for key in "inputs", "outputs":
        if key in summary:
            found.append(Section(key.title(), _grouped(summary[key])))
    if "output" in summary:
        found.append(Section("Written", [[summary["output"]]]))
    return found
