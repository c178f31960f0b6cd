"""Turns a run into Markdown tables and a chart."""

import os
import platform
import re
from importlib.metadata import distributions
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from benchmarks.contenders import SUBJECT
from benchmarks.data import WORKLOADS
from benchmarks.race import LARGEST_GAP, TIMINGS, Results, best_peer, qualifies

PACKAGES = (
    "karush",
    "numba",
    "numpy",
    "scipy",
    "scikit-learn",
    "scikit-learn-intelex",
    "liblinear-official",
)
SETTINGS = ("NUMBA_", "OPENBLAS_", "OMP_", "MKL_")
COLOURS = {"fit": "#0072B2", "predict": "#E69F00"}  # From Okabe and Ito's colour-blind-safe set.
NOTHING = "–"


def machine() -> dict[str, str]:
    """Describe the hardware, the versions, and the environment variables that affect speed."""
    cpu = Path("/proc/cpuinfo").read_text()
    model = next(iter(re.findall(r"model name\s*: (.*)", cpu)), platform.machine())
    vectors = [flag for flag in ("avx2", "avx512f", "asimd") if flag in cpu.split()]
    installed = {package.name.replace("_", "-"): package.version for package in distributions()}
    versions = [f"{name} {installed[name]}" for name in PACKAGES if name in installed]
    settings = [f"{key}={value}" for key, value in os.environ.items() if key.startswith(SETTINGS)]
    return {
        "Hardware": f"{len(os.sched_getaffinity(0))} cores of {model} ({', '.join(vectors)})",
        "Versions": ", ".join([f"Python {platform.python_version()}", *versions]),
        "Environment": " ".join(sorted(settings)) or "default",
    }


def speed_up(results: Results, timing: str) -> float | None:
    peer = best_peer(results, timing)
    if peer is None or timing not in results.get(SUBJECT, {}):
        return None
    return results[peer][timing] / results[SUBJECT][timing]


def markdown(run: dict[str, Any]) -> str:
    workloads = run["workloads"]
    sections = [
        f"### Suite `{suite}`\n\n{_summary(members)}"
        for suite, members in _by_suite(workloads).items()
        if any(speed_up(results, "fit") for results in members.values())
    ]
    if workloads:
        sections.append(f"### Every contender\n\n{_details(workloads)}")
    if run["startup"]:
        sections.append(f"### From import to a fitted model\n\n{_start_up(run['startup'])}")
    sections.append("\n".join(f"- {key}: {value}" for key, value in run["machine"].items()))
    return "\n\n".join(sections)


def chart(run: dict[str, Any], path: Path) -> None:
    """Draw the speed-ups as two panels of bars that start from parity, on a log scale."""
    from matplotlib.figure import Figure

    workloads = {name: each for name, each in run["workloads"].items() if speed_up(each, "fit")}
    figure = Figure(figsize=(9, 1.4 + 0.27 * len(workloads)), layout="constrained")
    for axes, timing in zip(figure.subplots(1, 2, sharex=True, sharey=True), TIMINGS, strict=True):
        ratios = [speed_up(results, timing) for results in workloads.values()]
        lengths = [ratio - 1 for ratio in ratios]
        bars = axes.barh(list(workloads), lengths, left=1, height=0.7, color=COLOURS[timing])
        axes.bar_label(bars, [_ratio(ratio) for ratio in ratios], padding=3, fontsize=9)
        axes.axvline(1, color="0.2", linewidth=1)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}×")
        axes.use_sticky_edges = False
        axes.margins(x=0.14)
        axes.set_ylim(len(workloads) - 0.4, -0.6)
        axes.set_title(f"{timing}: geometric mean {_ratio(geometric_mean(ratios))}", loc="left")
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.tick_params(axis="y", length=0)
    figure.supxlabel(
        f"Speed-up of {SUBJECT} over the best peer, on {run['machine']['Hardware']}", fontsize=10
    )
    figure.savefig(path, dpi=130)


def _by_suite(workloads: dict[str, Results]) -> dict[str, dict[str, Results]]:
    suites: dict[str, dict[str, Results]] = {}
    for name, results in workloads.items():
        suites.setdefault(WORKLOADS[name].suite, {})[name] = results
    return suites


def _summary(workloads: dict[str, Results]) -> str:
    header, means = ["Workload"], ["**Geometric mean**"]
    for timing in TIMINGS:
        ratios = [ratio for each in workloads.values() if (ratio := speed_up(each, timing))]
        header += [f"{timing.capitalize()}, s", "Best peer, s", "Speed-up"]
        means += ["", "", f"**{_ratio(geometric_mean(ratios))}**" if ratios else NOTHING]
    rows = [[name, *_summary_cells(results)] for name, results in workloads.items()]
    text = table([*header, "Gap", "Memory / limit, MB"], [*rows, [*means, "", ""]])
    if "†" in text:
        text += f"\n\n† No peer showed a gap of at most {LARGEST_GAP:g}: this is the fastest."
    return text


def _summary_cells(results: Results) -> list[str]:
    own, cells = results.get(SUBJECT, {}), []
    for timing in TIMINGS:
        peer, rival = best_peer(results, timing), NOTHING
        if peer:
            rival = f"{results[peer][timing]:.3g} ({peer}{'' if qualifies(results[peer]) else '†'})"
        cells += [_number(own, timing), rival, _ratio(speed_up(results, timing))]
    return [*cells, _number(own, "gap", ".1e"), _memory(own)]


def _details(workloads: dict[str, Results]) -> str:
    header = ["Workload", "Contender", "Fit, s", "Predict, s", "One row, s", "Score", "Gap"]
    rows = [
        [
            name,
            contender,
            _fit(measures),
            _number(measures, "predict"),
            _number(measures, "predict_one", ".1e"),
            _number(measures, "score", ".4f"),
            _number(measures, "gap", ".1e"),
            _memory(measures),
        ]
        for name, results in workloads.items()
        for contender, measures in results.items()
    ]
    return table([*header, "Memory / limit, MB"], rows)


def _start_up(results: Results) -> str:
    rows = [
        [name, _number(times, "first_ever", ".2f"), _number(times, "new_process", ".2f")]
        for name, times in results.items()
    ]
    return table(["Contender", "First ever, s", "New process, s"], rows)


def _fit(measures: dict[str, Any]) -> str:
    if "abandoned_after" in measures:
        return f"> {measures['abandoned_after']:.3g}"
    return "failed" if "error" in measures else _number(measures, "fit")


def _memory(measures: dict[str, Any]) -> str:
    used = _number(measures, "memory", ".0f")
    if "memory_limit" not in measures:
        return used
    limit = measures["memory_limit"]
    return f"{used} / {limit:.0f}" + (" **over**" if measures["memory"] > limit else "")


def _number(measures: dict[str, Any], key: str, style: str = ".3g") -> str:
    return format(measures[key], style) if key in measures else NOTHING


def _ratio(ratio: float | None) -> str:
    return NOTHING if ratio is None else f"{ratio:.1f}×"


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
