"""A summary as titled rows of text, so that the terminal and the report say the same."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from karush.tables.cells import counted

#: What a command has to say, or a part of it, as its JSON has it.
Summary: TypeAlias = dict[str, Any]

#: A table may have thousands of columns, and something to say of each.
_MOST_TEXTS = 30
#: The parts of a summary that are lists of records.
_TITLES = {
    "trade_off": "Thresholds on the positive class's probability, tried on the held-out rows",
    "strangest": "The strangest rows",
    "importance": "Columns, by the effect of shuffling each",
    "effects": "Columns, by how far each moves this row's score from that with other rows' values",
    "neighbours": "Training rows, by their term in this row's decision value",
}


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
    if "cycles" in column:
        parts = "".join(f", place in the {cycle}" for cycle in column["cycles"])
        return f"{column['name']} (trend{parts})"
    count = column.get("words") or len(column.get("levels") or column.get("parts") or ())
    return f"{column['name']} ({count:,})" if count else column["name"]


def _data_rows(summary: Summary) -> list[list[str]]:
    of = f" of {summary['target']}" if summary["target"] else ""
    task = f"{summary['task']}{of}: {summary['why']}"
    rows = [["task", task], ["rows", _figure(summary["rows"])]]
    for kind in "numeric", "vector", "categorical", "dates", "text", "indexed":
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


def figure(score: object) -> str:
    """Scores near 1 line up at four decimals. An undefined one is blank."""
    if score is None:
        return ""
    return f"{score:.4f}" if isinstance(score, float) and abs(score) < 10 else _figure(score)


def _score_section(scores: Summary) -> Section:
    """A row for each metric, and a column for each model. The first may have intervals."""
    results, intervals = scores["results"], scores.get("intervals")
    rows = [
        [metric, *(figure(each.get(metric, "")) for each in results.values())]
        for metric in next(iter(results.values()), ())
    ]
    header = ["", *results]
    if intervals:
        header.insert(2, "95% interval")
        for row in rows:
            row.insert(2, " to ".join(map(figure, intervals[row[0]] or ())))
    return Section(scores["title"], rows, header)


def _records(title: str, records: list[Summary]) -> Section:
    rows = [list(map(figure, record.values())) for record in records[:_MOST_TEXTS]]
    more = f" (the first {_MOST_TEXTS} of {len(records):,})" * (len(records) > _MOST_TEXTS)
    return Section(title + more, rows, list(records[0]))


def _certificate_section(certificate: Summary) -> Section:
    title = (
        "Certificate, recomputed from the data" if certificate.get("recomputed") else "Certificate"
    )
    rows = [["status", str(certificate["status"])]]
    if "reason" in certificate:
        return Section(title, [*rows, ["reason", certificate["reason"]]])
    if certificate["pairs"]:
        parts = "classes" if certificate["linear"] else "class pairs"
        rows[0][1] += f" (the figures are for the worst of {certificate['pairs']} {parts})"
    by_gap = " (the gap alone decides)" * (certificate["linear"] or certificate["restricted"])
    rows += [
        ["relative gap", f"{certificate['gap']:.2e}"],
        ["KKT violation", f"{certificate['kkt_violation']:.2e}{by_gap}"],
        ["primal, dual", f"{certificate['primal']:.9g}, {certificate['dual']:.9g}"],
    ]
    if certificate["restricted"]:
        rows.append(["restricted", "to the span of the support vectors, by --max-vectors"])
    return Section(title, rows)


def sections(summary: Summary) -> list[Section]:
    """A section for each part that the summary has."""
    found = []
    if "columns" in summary:
        found.append(Section("Data", _data_rows(summary)))
    if summary.get("choices"):
        lines = [[c["name"], c["value"], f"{c['why']} ({c['flag']})"] for c in summary["choices"]]
        found.append(Section("Choices", lines))
    if "row" in summary:
        found.append(Section("Row", [[key, _figure(cell)] for key, cell in summary["row"].items()]))
    if "estimator" in summary:
        found.append(Section("Model", _model_rows(summary)))
    if summary.get("held_out"):
        found.append(_score_section(summary["held_out"]))
    found += [_records(title, summary[key]) for key, title in _TITLES.items() if summary.get(key)]
    if "scores" in summary:
        found.append(_score_section(summary["scores"]))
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
