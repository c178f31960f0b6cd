"""What the plots have in common. Colour never carries a meaning that shape or place does not."""

from typing import Any

from karush.runtime.extras import require

#: Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000")
#: A marker for each role, in the order of `ROLES`.
MARKERS = (".", "o", "^", "X")


def axes(ax: Any) -> Any:
    """The given axes, or those of a new figure."""
    if ax is not None:
        return ax
    return require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]


def legend(ax: Any, handles: Any = None) -> None:
    """Put the legend under the axes, where it hides nothing."""
    ax.legend(
        handles=handles,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        borderaxespad=4.2,
        ncols=3,
        fontsize="small",
        columnspacing=1.0,
        frameon=False,
    )
