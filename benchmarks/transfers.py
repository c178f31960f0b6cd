"""Count what one fit asks of a device. array-api-strict stands in for it, so no GPU is needed."""

import contextlib
import inspect
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.data import WORKLOADS, load
from benchmarks.report import table

WORKLOAD = "covtype"
#: An operation that makes at least so many values keeps a GPU busier than its launch does.
LARGE = 2**20


@dataclass
class Count:
    #: One for each round of the solver.
    blocks: int = 0
    sent: int = 0
    bytes_sent: int = 0
    fetched: int = 0
    bytes_fetched: int = 0
    #: Arrays made on the device, other than views.
    operations: int = 0
    large_operations: int = 0
    bytes_written: int = 0
    largest_bytes: int = 0


@contextlib.contextmanager
def counting() -> Iterator[Count]:
    """Watches array-api-strict itself, so that no transfer can go unseen."""
    import array_api_strict as strict

    from karush.gram.device import DeviceGram

    count, array_type = Count(), type(strict.zeros(0))

    def watch(owner: Any, name: str, note: Callable[..., None]) -> Any:
        original = getattr(owner, name)

        def watched(*arguments: Any, **options: Any) -> Any:
            note(*arguments)
            return original(*arguments, **options)

        bound = inspect.ismethod(original)  # a class method, which must not be given an instance
        return mock.patch.object(owner, name, staticmethod(watched) if bound else watched)

    def block(*_: Any) -> None:
        count.blocks += 1

    def sent(array: Any, *_: Any) -> None:
        count.sent += 1
        count.bytes_sent += np.asarray(array).nbytes

    def fetched(array: Any, *_: Any) -> None:
        count.fetched += 1
        count.bytes_fetched += array._array.nbytes

    def made(values: Any, *_: Any) -> None:
        if values.ndim and values.base is None:
            count.operations += 1
            count.large_operations += values.size >= LARGE
            count.bytes_written += values.nbytes
            count.largest_bytes = max(count.largest_bytes, values.nbytes)

    with (
        watch(DeviceGram, "block", block),
        watch(strict, "asarray", sent),
        watch(array_type, "__dlpack__", fetched),
        watch(array_type, "_new", made),
    ):
        yield count


def run(options: Namespace) -> dict[str, float]:
    import array_api_strict as strict

    import karush

    X, y, *_ = load(WORKLOAD, options.data)
    rows = strict.asarray(X, device=strict.Device("device1"))
    with counting() as count:
        model = karush.SVC(**WORKLOADS[WORKLOAD].params).fit(rows, y)
    return asdict(count) | {"support_vectors": len(model.support_), "gap": model.certificate_.gap}


def markdown(run: dict[str, float]) -> str:
    rows = [[name.replace("_", " "), f"{value:,}"] for name, value in run.items()]
    return f"### One fit of {WORKLOAD} on a device\n\n{table(['What', 'Count'], rows)}"
