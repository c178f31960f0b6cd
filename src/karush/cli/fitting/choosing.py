"""Settle a recipe: from the flags, from rules that look at the training rows, and by the search."""

import warnings
from dataclasses import replace
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from karush.cli.fitting.decision import positive_class
from karush.cli.fitting.preparation import Preparer, has_long_tail
from karush.cli.fitting.recipe import Choice, Recipe, stage
from karush.cli.fitting.search import Search, Trial
from karush.cli.scoring import METRICS, OF_CLASSES, OF_VALUES
from karush.cli.splits import Order
from karush.estimators.devices import has_device_values
from karush.kernels import kernel_named
from karush.runtime.archive import Plain
from karush.tables.encode import ClassColumn, Numeric
from karush.tables.header import listed
from karush.tables.text import Text

#: In order of simplicity. A Laplacian kernel allows kinks, as a threshold in a column makes.
_KERNELS = "linear", "rbf", "laplacian"
#: The search uses 5 folds up to the first number of rows, 3 up to the second, and then 2. More
#: rows give steadier scores, so this keeps its time about level.
_FOLD_LIMITS = 1000, 4000
#: An exact fit takes time in proportion to rows × support vectors. Up to this many, the passes of
#: a restricted fit would take about as long. A sample also overstates the support vectors' share.
_EXACT_WORK = 1e10
#: A restricted model has about this many rows × vectors, and so many vectors at least and at most.
_RESTRICTED_WORK, _VECTORS = 5e8, (1000, 3000)


class Chosen(NamedTuple):
    recipe: Recipe
    choices: list[Choice]
    #: The search's metric, if there was a search.
    metric: str | None
    #: An account of the search.
    tuning: dict[str, Plain]


def _metric(data: Preparer, given: SimpleNamespace) -> tuple[str, Choice]:
    target = data.target(False)[0]
    allowed = OF_CLASSES if isinstance(target, ClassColumn) else OF_VALUES
    if given.metric:
        if given.metric not in allowed:
            raise ValueError(f"For this task, --metric must be one of {listed(list(allowed))}.")
        key, why = given.metric, "as asked"
    elif not isinstance(target, ClassColumn):
        key, why = "r2", "the target is a quantity"
    elif given.balanced:
        key, why = "balanced-accuracy", "the classes are to count equally"
    elif len(target.levels) == 2 and given.calibrate:
        key, why = "auc", "it judges two classes at every threshold"
    else:
        key, why = "accuracy", "there is no threshold to choose"
    return key, Choice("metric", METRICS[key].name, why, "--metric")


def first_scaling(given: SimpleNamespace) -> str:
    if not given.scale:
        return "none"
    positive = given.kernel and kernel_named(given.kernel).non_negative
    return given.scaling or ("range" if positive else "standard")


def _plain(data: Preparer, given: SimpleNamespace) -> tuple[Recipe, list[Choice]]:
    """The recipe that the flags give, with no search."""
    recipe = Recipe(
        given.kernel or "rbf",
        min(given.C or [2.0]),
        min(given.gamma) if given.gamma else None,
        0.1 if given.epsilon is None else given.epsilon,
        bool(given.balanced),
        first_scaling(given),
        bool(given.log_target),
        seed=given.seed,
    )
    target = data.target(False)[0]
    if isinstance(target, ClassColumn) and len(target.levels) == 2:
        positive, choice = positive_class(target, data.truth, given.positive)
        return replace(recipe, positive=positive), [choice]
    return recipe, []


def _kernels(data: Preparer, given: SimpleNamespace) -> tuple[str, ...]:
    if given.kernel or given.gamma:
        return (given.kernel or "rbf",)
    if set(data.plan.kinds.values()) == {Text}:
        return _KERNELS[:1]
    return _KERNELS[1:] if given.max_vectors else _KERNELS


def _may_limit(recipe: Recipe, given: SimpleNamespace) -> bool:
    return recipe.kernel in _KERNELS[1:] and not (given.exact or given.max_vectors)


def for_all_rows(
    recipe: Recipe, n_rows: int, share: float, given: SimpleNamespace
) -> tuple[Recipe, list[Choice]]:
    """The recipe with its device, and a limit if that share of the rows is too many vectors."""
    recipe, expected = replace(recipe, max_vectors=given.max_vectors), round(share * n_rows, -2)
    if given.device and not has_device_values(recipe.kernel):
        return recipe, [Choice("device", "CPU", "this kernel is solved through w", "--kernel")]
    recipe = replace(recipe, device=given.device)
    if not _may_limit(recipe, given) or n_rows * expected <= _EXACT_WORK:
        return recipe, []
    count = int(np.clip(round(_RESTRICTED_WORK / n_rows, -2), *_VECTORS))
    why = f"an exact fit to {n_rows:,} rows might have {expected:,.0f}, and would take long"
    choice = Choice("support vectors", f"at most {count:,}", why, "--max-vectors, --exact")
    return replace(recipe, max_vectors=count), [choice]


def _with_less_C(recipe: Recipe, share: float) -> tuple[Recipe, Choice]:
    """For a kernel regression that was tuned on this share of the rows.

    More rows add up to more loss at the same C. Most rows of a regression are support vectors, so
    a large C would cost much time there, and it gains next to nothing.
    """
    C = float(f"{recipe.C * share**0.5:.2g}")
    why = f"the search's {recipe.C:g}, times the root of the sample's share of the rows"
    return replace(recipe, C=C), Choice("C", f"{C:g}", why, "--C")


def _averaged(best: Trial) -> Recipe:
    """Its recipe, with the mean of the folds' column weights."""
    if not (each := [weights for weights in best.weights if weights]):
        return best.recipe
    means = {name: float(np.mean([weights[name] for weights in each])) for name in each[0]}
    return replace(best.recipe, weights=means)


def _untuned_share(
    recipe: Recipe, data: Preparer, sample: Order, n_rows: int, given: SimpleNamespace
) -> float:
    """The share of the rows that may be support vectors. If it matters, a sample's fit shows it."""
    matters = _may_limit(recipe, given) and n_rows**2 > _EXACT_WORK
    if not matters or not (folds := sample.folds(len(sample.order), 2, given.seed)):
        return 1.0
    rows = sample.order[folds[-1][0]]
    with warnings.catch_warnings(action="ignore"):  # the final fit gives its own
        model = recipe.rough_fit(data.of_rows(rows), np.arange(len(rows)))
    return len(model.estimator.model.support) / len(rows)


def choose(data: Preparer, order: Order, n_rows: int, given: SimpleNamespace) -> Chosen:
    """`data` and `order` are of the training rows, and the final fit will have `n_rows`."""
    (plain, choices), (metric, metric_choice) = _plain(data, given), _metric(data, given)
    one_gamma = len(given.gamma or ()) == 1 or not kernel_named(plain.kernel).has_gamma
    fixed = len(given.C or ()) == 1 and one_gamma and not given.weigh_columns
    sample = order.sample(given.tune_rows)
    n, total = len(sample.order), len(order.order)
    most = given.folds or (5, 3, 2)[int(np.searchsorted(_FOLD_LIMITS, n))]
    if fixed or not (folds := sample.folds(n, most, given.seed)):
        share = _untuned_share(plain, data, sample, n_rows, given)
        recipe, limit = for_all_rows(plain, n_rows, share, given)
        why = "given by flags" if fixed else "too few rows"
        return Chosen(recipe, choices + limit, None, {"description": f"none: {why}"})
    stage(f"Tuning on {n:,} rows")
    data = data if n == total else data.of_rows(sample.order)
    target = data.target(False)[0]
    if given.log_target is None and isinstance(target, Numeric):
        plain = replace(plain, log_target=has_long_tail(target, data.truth))
    search = Search(data, folds, metric, given)
    with warnings.catch_warnings(action="ignore"):  # about recipes that may not be chosen
        best = search.run(plain, _kernels(data, given))
    share = len(best.models[-1].estimator.model.support) / len(folds[-1][0])
    recipe, limit = for_all_rows(_averaged(best), n_rows, share, given)
    if n < total and not (data.plan.classifies or given.C or recipe.kernel == "linear"):
        recipe, choice = _with_less_C(recipe, n / total)
        limit.append(choice)
    used = f"a sample of {n:,} of the {total:,} rows" if n < total else f"{n:,} rows"
    cells = [(cell["C"], cell.get("gamma")) for cell in best.cells]
    tuning = {
        "description": f"{search.n_trials} trials, in {len(folds)} folds of {used}",
        "rows": n,
        "metric": metric,
        "tried": list(best.cells),
        "best": cells.index((best.recipe.C, recipe.gamma)),
    }
    return Chosen(recipe, [*choices, metric_choice, *best.choices.values(), *limit], metric, tuning)
