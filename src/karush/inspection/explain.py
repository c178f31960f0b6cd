"""`explain`, for a model of one decision function or of many."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from sklearn.base import BaseEstimator

from karush.certificate import Pair
from karush.inspection.certification import Audited, KernelPart, audit
from karush.inspection.display import Displayed, Table
from karush.inspection.explanation import ROLES, Explanation
from karush.inspection.linear_explanation import LinearExplanation
from karush.inspection.linear_reading import LinearPart
from karush.runtime.arrays import Given
from karush.runtime.caching import cached_property

if TYPE_CHECKING:
    from pandas import DataFrame


def _explained(audit: KernelPart | LinearPart) -> Explanation:
    return Explanation(audit) if isinstance(audit, KernelPart) else LinearExplanation(audit)


class PairExplanations(Displayed, Mapping[Pair, Explanation]):
    """An `Explanation` for each pair of labels, as in `report["cat", "dog"]`.

    For `LinearSVC`, each class is paired with "rest".

    Attributes
    ----------
    certificate : Certificate
        That of the worst pair, as from `certify`.
    """

    def __init__(self, audited: Audited) -> None:
        self.certificate, self._pairs = audited.certificate, audited.certificate.pairs
        self._part, self._made = audited.part, dict[int, Explanation]()

    @cached_property
    def _places(self) -> dict[Pair, int]:
        return {key: place for place, pair in enumerate(self) for key in (pair[::-1], pair)}

    def __getitem__(self, pair: Pair) -> Explanation:
        if (place := self._places[pair]) not in self._made:
            self._made[place] = _explained(self._part(place))
        return self._made[place]

    def __iter__(self) -> Iterator[Pair]:
        return iter(self._pairs)

    def __len__(self) -> int:
        return len(self._pairs)

    def to_frame(self) -> "DataFrame":
        """Every pair's rows, as a pandas data frame indexed by the two labels and the row."""
        import pandas as pd

        frames = {pair: part.to_frame() for pair, part in self.items()}
        return pd.concat(frames, names=["positive", "negative"])

    def _blocks(self) -> list[str | Table]:
        parts = self.values()
        table = Table(
            pair=[f"{first} / {second}" for first, second in self],
            status=[part.certificate.status for part in parts],
            gap=[part.certificate.gap for part in parts],
            width=[part.margin_width for part in parts],
            **{
                role.split()[0]: [p.counts[role] for p in parts] for role in ROLES["classification"]
            },
        )
        notes = [f"{pair}: {note}" for pair, part in self.items() for note in part.diagnoses]
        return [
            str(self.certificate),
            table,
            *notes[:10],
            "Index by two labels for a pair's report.",
        ]


def explain(
    model: BaseEstimator, X: Given, y: Given = None, sample_weight: Given = None
) -> Explanation | PairExplanations:
    """Report a fitted model's multipliers, slacks, roles, KKT conditions, margin and bias.

    The arguments are those of `certify`, and so is the cost.

    Returns
    -------
    Explanation, or PairExplanations if there are more than two classes
        Print it, show it in a notebook, or call `to_frame`.

    Examples
    --------
    >>> import karush
    >>> X, y = [[-1], [1]], [-1, 1]
    >>> report = karush.explain(karush.SVC(kernel="linear", C=0.25).fit(X, y), X, y)
    >>> report.w.tolist(), report.bias_interval, report.no_free_vector, report.degenerate
    ([0.5], (-0.5, 0.5), True, False)
    """
    audited = audit(model, X, y, sample_weight, None)
    return PairExplanations(audited) if audited.certificate.pairs else _explained(audited.part(0))
