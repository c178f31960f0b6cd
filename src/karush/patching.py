"""Put karush's estimators in the place of scikit-learn's, for code that cannot be edited."""

import contextlib
import importlib
from collections.abc import Iterator

_NAMES = "SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR", "l1_min_c"
#: What `sklearn.svm` had under each name. It is empty unless the patch is on.
_originals: dict[str, object] = {}


def patch_sklearn() -> None:
    """Make `sklearn.svm`'s estimators and `l1_min_c` karush's, until `unpatch_sklearn`.

    Call it before the code that imports them: a name that is already imported does not change.

    Examples
    --------
    >>> import karush, sklearn.svm
    >>> karush.patch_sklearn()
    >>> sklearn.svm.SVC is karush.SVC
    True
    >>> karush.unpatch_sklearn()
    """
    svm, karush = importlib.import_module("sklearn.svm"), importlib.import_module("karush")
    for name, own in [(name, getattr(karush, name)) for name in _NAMES]:
        _originals.setdefault(name, getattr(svm, name))
        setattr(svm, name, own)


def unpatch_sklearn() -> None:
    """Undo `patch_sklearn`. Models and names that came from the patch remain karush's."""
    while _originals:
        setattr(importlib.import_module("sklearn.svm"), *_originals.popitem())


@contextlib.contextmanager
def unpatched() -> Iterator[None]:
    """Lift the patch for a while, if it is on."""
    with contextlib.ExitStack() as stack:
        if _originals:
            unpatch_sklearn()
            stack.callback(patch_sklearn)
        yield
