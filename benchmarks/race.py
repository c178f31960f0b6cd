"""Runs the contenders on one workload, and picks the best peer."""

import sys
from argparse import Namespace
from math import inf
from typing import Any

from benchmarks.contenders import CONTENDERS, SUBJECT
from benchmarks.data import WORKLOADS, load
from benchmarks.gap import relative_gap
from benchmarks.linear_gap import lower_bound, primal
from benchmarks.measure import Job, measure

LARGEST_GAP = 1e-2
TIMINGS = ("fit", "predict")
# A first fit pays for touching new memory, so a quick peer is always given this long.
SHORTEST_LIMIT = 2.0

Results = dict[str, dict[str, Any]]  # Each contender's measures, by its name.


def race(name: str, options: Namespace) -> Results:
    """Measure each chosen contender that offers the workload's estimator."""
    workload, bound = WORKLOADS[name], None
    X, y, _, _ = load(name, options.data, options.fashion)
    results: Results = {}
    for contender, entry in CONTENDERS.items():
        missing = entry.multicore and not options.multicore
        if contender not in options.contenders or missing or not entry.offers(workload):
            continue
        to_beat = {timing: _time_to_beat(results, timing) for timing in TIMINGS}
        limit = min(max(options.patience * to_beat["fit"], SHORTEST_LIMIT), options.limit)
        job = Job(contender, name, options.data, options.fashion, options.budget, options.multicore)
        measures, fitted = measure(job, limit if limit < inf else None)
        if fitted and options.gap and workload.linear:
            # Peers have no multipliers, so karush's lower bound serves for all.
            bound = lower_bound(workload, fitted, X, y) if contender == SUBJECT else bound
            measures["objective"] = primal(workload, fitted, X, y)
            if bound is not None:
                measures["gap"] = 1 - bound / measures["objective"]
        # A kernel gap is dear, and a peer's matters only if it would be the best at something.
        elif fitted and options.gap and any(measures[key] < to_beat[key] for key in TIMINGS):
            measures["gap"] = relative_gap(workload.estimator, fitted, X, y)
        results[contender] = measures
        print(name, contender, *map(_describe, measures.items()), file=sys.stderr)
    return results


def qualifies(measures: dict[str, Any]) -> bool:
    return measures.get("gap", inf) <= LARGEST_GAP


def best_peer(results: Results, timing: str) -> str | None:
    """Name the fastest peer whose gap qualifies or, failing that, the fastest that finished."""
    peers = [name for name in results if name != SUBJECT and timing in results[name]]
    return min(
        peers, key=lambda name: (not qualifies(results[name]), results[name][timing]), default=None
    )


def _time_to_beat(results: Results, timing: str) -> float:
    peer = best_peer(results, timing)
    return results[peer][timing] if peer and qualifies(results[peer]) else inf


def _describe(item: tuple[str, Any]) -> str:
    key, value = item
    return f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={value}"
