"""Learn from some rows how to encode the columns, in each way that the search may choose."""

from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy.stats import skew
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import QuantileTransformer

from karush.cli.scoring import actual
from karush.runtime.arrays import Floats, Indices, Matrix
from karush.runtime.caching import cached_property
from karush.tables.cells import Cells, Findings, Table, take_rows
from karush.tables.column_types import Plan
from karush.tables.dates import Dates
from karush.tables.encode import ClassColumn, Indexed, Numeric, Preparation, Vector
from karush.tables.model import Feature, encode_table
from karush.tables.text import Text, texts_of, usual_spellings, words_in

#: A column with more skewness than this has a long upper tail.
_SKEWED = 1.0
#: The quantiles that stand for a column's distribution.
_QUANTILES = 33
#: A text's commonest words are kept. The rest are mostly in one row each.
_MOST_WORDS = 100_000
#: So many columns may be measurements of one kind, as pixels are, if half of them have at least
#: this share of the widest range.
_MANY_COLUMNS, _LIKE_RANGE = 8, 0.25


class Encoded(NamedTuple):
    """Some rows, encoded with what is learned from them alone."""

    features: tuple[Feature, ...]
    X: Matrix
    findings: Findings


def _standardised(column: Numeric, x: Floats) -> Numeric:
    warped = column.warped(x)
    return replace(column, centre=float(warped.mean()), scale=float(warped.std()) or 1.0)


def _unclipped(column: Numeric, x: Floats) -> Numeric:
    """For a column whose large values are no surprise."""
    return replace(column, high=float(np.nanmax(x, initial=column.high)), clipped=False)


def has_long_tail(column: Numeric, x: Floats) -> bool:
    """Whether it is never negative and is skewed, as counts and prices are. Flags are not."""
    inside = (x > column.low) & (x < column.high)
    return bool(not (x < 0).any() and inside.any() and skew(column.warped(x)) > _SKEWED)


def logged(column: Numeric, x: Floats) -> Numeric:
    """Zeros stay about as far below the small values as those are apart."""
    small = float(np.quantile(x[x > 0], 0.05))
    knee = small if (x == 0).any() else small / 100
    return _standardised(replace(_unclipped(column, x), knee=knee), x)


def _logs(columns: list[Numeric], values: list[Floats]) -> list[Numeric]:
    pairs = zip(columns, values, strict=True)
    return [logged(column, x) if has_long_tail(column, x) else column for column, x in pairs]


def _quantiles(columns: list[Numeric], values: list[Floats]) -> list[Numeric]:
    pairs = list(zip(columns, values, strict=True))
    filled = np.column_stack([np.nan_to_num(x, nan=column.fill) for column, x in pairs])
    ranks = QuantileTransformer(n_quantiles=min(_QUANTILES, len(filled)), subsample=None)
    heights, found = ranks.fit(filled).transform(ranks.quantiles_), []
    for at, (column, x) in enumerate(pairs):
        places, firsts = np.unique(ranks.quantiles_[:, at], return_index=True)
        if len(places) > 2:
            knots = tuple(zip(places.tolist(), heights[firsts, at].tolist(), strict=True))
            column = _standardised(replace(_unclipped(column, x), knots=knots), x)
        found.append(column)
    return found


def _common(columns: list[Numeric], values: list[Floats]) -> list[Numeric]:
    """A pixel that is nearly always blank then stays as faint as it is."""
    columns = [_standardised(_unclipped(c, x), x) for c, x in zip(columns, values, strict=True)]
    variances = [column.warped(x).var() for column, x in zip(columns, values, strict=True)]
    return [replace(column, scale=float(np.mean(variances) ** 0.5) or 1.0) for column in columns]


def _ranges(columns: list[Numeric], _: list[Floats]) -> list[Numeric]:
    """Into [0, 1], for a kernel that is meant for features that are not negative."""

    def knots(c: Numeric) -> tuple[tuple[float, float], ...]:
        low, high = (c.low, c.high) if -np.inf < c.low < c.high else (0.0, 1.0)
        return (low, 0.0), (high, 1.0)

    return [replace(column, centre=0.0, scale=1.0, knots=knots(column)) for column in columns]


_RESCALINGS = {"log": _logs, "quantile": _quantiles, "common": _common, "range": _ranges}


def _text(cells: Cells) -> Text:
    spelled = list(map(words_in, texts_of(cells)))
    if not any(spelled):
        return Text(cells.name, (), np.empty(0))
    vectorizer = TfidfVectorizer(analyzer=partial(map, str.lower), max_features=_MOST_WORDS)
    known = vectorizer.fit(spelled[code] for code in cells.codes).vocabulary_
    others = {word for word in set().union(*spelled) if word not in usual_spellings(word.lower())}
    aliases = tuple(sorted(word for word in others if word.lower() in known))
    return Text(cells.name, tuple(sorted(known, key=known.get)), vectorizer.idf_, aliases)


class Preparer:
    """The encodings of some of a plan's rows. Each is learned when it is first asked for."""

    def __init__(self, plan: Plan, table: Table, how: Preparation) -> None:
        self.plan, self.table, self._how = plan, table, how
        self.encoded, self.features = cache(self._encoded), cache(self._features)
        self.target, self._plain = cache(self._target), cache(self._learn)

    def of_rows(self, rows: Indices) -> "Preparer":
        return Preparer(self.plan, take_rows(self.table, rows), self._how)

    @property
    def row_numbers(self) -> Indices:
        """Among the data rows of the file, from 1."""
        first = next(iter(self.table.values()))
        return first.rows if isinstance(first, Cells) else np.arange(1, 1 + first.shape[0])

    def _learn(self, name: str) -> Feature:
        kind, cells = self.plan.kinds[name], self.table[name]
        if kind is Dates:
            return Dates.learn(cells, self.plan.date_formats[name])
        return _text(cells) if kind is Text else kind.learn(cells, self._how)  # type: ignore[union-attr,arg-type]

    def _numbers(self) -> tuple[list[Numeric], list[Floats]]:
        """Every numeric column and place in a list, as it is standardised, and its values."""
        pairs = []
        for name in (name for name, kind in self.plan.kinds.items() if kind in (Numeric, Vector)):
            feature, cells = self._plain(name), self.table[name]
            if isinstance(feature, Numeric):
                pairs.append((feature, cells))
            elif isinstance(feature, Vector):
                pairs += zip(feature.parts, cells.elements() or (), strict=True)
        return [column for column, _ in pairs], [cells.numbers(Findings()) for _, cells in pairs]

    def scalings(self) -> list[str]:
        """The ways of scaling that are worth a try, besides the standard one."""
        if Indexed in self.plan.kinds.values():
            return ["common"]
        columns, values = self._numbers()
        spans = [column.high - column.low for column in columns]
        alike = len(spans) >= _MANY_COLUMNS and np.median(spans) >= _LIKE_RANGE * max(spans)
        found = ["common"] * bool(alike) + ["log"] * any(map(has_long_tail, columns, values))
        return found + ["quantile"] * bool(columns)

    def _features(self, scaling: str, text: bool) -> tuple[Feature, ...]:
        names = [name for name, kind in self.plan.kinds.items() if text or kind is not Text]
        features = list(map(self._plain, names))
        if isinstance(first := features[0], Indexed) and scaling == "common":
            return (replace(first, ranges=np.full(first.width, first.ranges.max())),)
        if scaling not in _RESCALINGS or not (numbers := self._numbers())[0]:
            return tuple(features)
        rescaled = iter(_RESCALINGS[scaling](*numbers))

        def renewed(feature: Feature) -> Feature:
            if isinstance(feature, Vector):
                return Vector(feature.name, tuple(next(rescaled) for _ in feature.parts))
            return next(rescaled) if isinstance(feature, Numeric) else feature

        return tuple(map(renewed, features))

    def _encoded(self, scaling: str, text: bool) -> Encoded:
        features, findings = self.features(scaling, text), Findings()
        return Encoded(features, encode_table(features, self.table, findings), findings)

    def _target(self, log: bool) -> tuple[ClassColumn | Numeric, Floats, Findings]:
        """How the target is encoded, and the SVM's y. Classes go by the whole table's numbers."""
        name, findings = self.plan.target, Findings()
        target: ClassColumn | Numeric
        if name is None:
            return Numeric("anomaly", 0.0), np.empty(0), findings
        if self.plan.classifies:
            target = ClassColumn.learn(self.plan.table[name])
        else:
            target = Numeric.learn_target(self.table[name])
            target = logged(target, actual(target, self.table[name])) if log else target
        return target, target.encode(self.table[name], findings).ravel(), findings

    @cached_property
    def truth(self) -> Floats:
        assert self.plan.target is not None
        return actual(self.target(False)[0], self.table[self.plan.target])
