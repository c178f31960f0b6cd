"""`explain`, for a model of one decision function or of many."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from sklearn.base import BaseEstimator

from karush.certificate import Pair
from karush.inspection.certification import Audited, KernelPart, audit
from karush.inspection.display import Displayed, Table
from karush.inspection.explanation import ROLES, Explanation
from karush.inspection.linear_explanation import LinearExplanation
from karush.inspection.linear_reading import LinearPart
from karush.inspection.members import FOLD
from karush.runtime.arrays import Given
from karush.runtime.caching import cached_property

if TYPE_CHECKING:
    from pandas import DataFrame


def _explained(audit: KernelPart | LinearPart | Audited) -> "Explanation | PairExplanations":
    if isinstance(audit, Audited):
        return PairExplanations(audit) if audit.certificate.pairs else _explained(audit.part(0))
    return Explanation(audit) if isinstance(audit, KernelPart) else LinearExplanation(audit)


class PairExplanations(Displayed, Mapping[Pair, Any]):
    """An `Explanation` for each pair of labels, as in `report["cat", "dog"]`.

    For `LinearSVC` and `OneVsRestClassifier`, each class is paired with "rest". For the folds of
    `CalibratedClassifierCV`, `report["fold", 0]` is what `explain` gives for the first one's model
    on its own training rows.

    Attributes
    ----------
    certificate : Certificate
        That of the worst pair, as from `certify`.
    """

    def __init__(self, audited: Audited) -> None:
        self.certificate, self._pairs = audited.certificate, audited.certificate.pairs
        self._part, self._made = audited.part, dict[int, Any]()

    @cached_property
    def _places(self) -> dict[Pair, int]:
        return {key: place for place, pair in enumerate(self) for key in (pair[::-1], pair)}

    @property
    def _of_folds(self) -> bool:
        return list(self) == [(FOLD, number) for number in range(len(self))]

    def __getitem__(self, pair: Pair) -> Any:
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
        if self._of_folds:
            return pd.concat(
                {number: frame for (_, number), frame in frames.items()}, names=["fold"]
            )
        return pd.concat(frames, names=["positive", "negative"])

    def _blocks(self) -> list[str | Table]:
        table = Table(
            pair=[f"{first} / {second}" for first, second in self],
            status=[each.status for each in self._pairs.values()],
            gap=[each.gap for each in self._pairs.values()],
        )
        parts, nested = self.values(), any(each.pairs for each in self._pairs.values())
        if self._of_folds or nested or any(part.kind != "classification" for part in parts):
            return [str(self.certificate), table, "Index by a pair for its own report."]
        table["width"] = [part.margin_width for part in parts]
        for role in ROLES["classification"]:
            table[role.split()[0]] = [part.counts[role] for part in parts]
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
    return _explained(audit(model, X, y, sample_weight, None))
