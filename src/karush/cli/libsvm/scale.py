"""The command karush-svm-scale, which stands in for LIBSVM's svm-scale.

It maps each feature of a data file to an interval, and prints the scaled rows. The ranges can be
saved, to scale test data in the same way.
"""

import sys

import numpy as np

from karush.cli.errors import warn
from karush.cli.libsvm.options import NUMBER, PATH, Option, Tool
from karush.libsvm.range_file import MinMax, Ranges, extremes, read_ranges, write_ranges
from karush.libsvm.text import format_lines, read_examples
from karush.runtime.arrays import Floats, Matrix
from karush.runtime.files import check_output

#: Values written at a time. Scaling can make sparse rows dense, so they are not all held at once.
_BATCH_VALUES = 2**20
#: Significant digits of a scaled value, as in svm-scale.
_DIGITS = 6


def _target_scaling(y: Floats, limits: list[float] | None) -> MinMax | None:
    """The map that -y asks for. Targets that are not finite do not count towards the range."""
    if not limits:
        return None
    known = y[np.isfinite(y)] if np.isfinite(y).any() else np.zeros(1)
    return MinMax(limits[0], limits[1], known.min()[None], known.max()[None])


def _print_scaled(X: Matrix, y: Floats, ranges: Ranges) -> None:
    y = ranges.y(y, 0) if ranges.y else y
    step, written = 1 + _BATCH_VALUES // (1 + len(ranges.indices)), 0
    for start in range(0, len(y), step):
        scaled = ranges.scale(X[start : start + step])
        sys.stdout.buffer.write(format_lines(y[start : start + step, None], scaled, _DIGITS))
        written += scaled.nnz
    if written > 2 * X.nnz:
        warn(f"scaling turned {X.nnz} non-zeros into {written}. -l 0 keeps such data sparse.")


def _scale(
    data: str,
    lower: float,
    upper: float,
    y_limits: list[float] | None,
    save: str | None,
    restore: str | None,
) -> None:
    if lower >= upper or (y_limits and y_limits[0] >= y_limits[1]):
        raise ValueError("inconsistent lower/upper specification: the lower limit must be less.")
    if save and restore:
        raise ValueError("cannot use -r and -s simultaneously.")
    check_output(save, data)
    X, y = read_examples(data, any_label=True)
    varying, minimum, maximum = extremes(X)
    ranges = Ranges(varying, MinMax(lower, upper, minimum, maximum), _target_scaling(y, y_limits))
    if restore:
        saved = read_ranges(restore)
        ranges = Ranges(saved.indices, saved.x, saved.y or ranges.y)
        if len(unseen := np.setdiff1d(varying, saved.indices)):
            warn(f"{len(unseen)} features of {data}, from index {unseen[0]}, are not in {restore}.")
    if save:
        write_ranges(ranges, save)
    _print_scaled(X, y, ranges)


main = Tool(
    "karush-svm-scale [options] data_filename",
    {
        "-l": Option("lower", "lower limit of the features", -1, (NUMBER,)),
        "-u": Option("upper", "upper limit of the features", 1, (NUMBER,)),
        "-y": Option("y_limits", "lower and upper limits of the target", None, (NUMBER, NUMBER)),
        "-s": Option("save", "save the ranges to this file", None, (PATH,)),
        "-r": Option("restore", "restore the ranges from this file", None, (PATH,)),
    },
    (1,),
    _scale,
)
