"""LIBLINEAR's own Python package, dressed as scikit-learn's linear estimators at their defaults.

liblinear-official and liblinear-multicore are both imported as `liblinear`.
"""

import os

import numpy as np


class _Liblinear:
    def __init__(self, *, dual: bool, threaded: bool, loss: str, C: float = 1.0) -> None:
        solver = {"squared_hinge": 1 if dual else 2, "hinge": 3, "epsilon_insensitive": 13}[loss]
        self.options = f"-q -s {solver} -c {C} -p 0 -B 1"
        if threaded:
            self.options += f" -m {len(os.sched_getaffinity(0))}"

    def fit(self, X, y):
        from liblinear.liblinearutil import train

        model = train(y, X, self.options)
        labels = np.array(model.get_labels() if isinstance(self, LinearSVC) else [1, 0])
        # With two classes there is one function, which is positive for the first label.
        count = len(labels) if len(labels) > 2 else 1
        weights = np.ctypeslib.as_array(model.w, (X.shape[1] + 1, count))
        weights = weights[:, labels.argsort()] if count > 1 else weights * np.sign(-np.diff(labels))
        self.coef_, self.intercept_, self.classes_ = weights[:-1].T, weights[-1], np.sort(labels)
        return self


class LinearSVC(_Liblinear):
    def __init__(self, loss: str = "squared_hinge", **params) -> None:
        super().__init__(loss=loss, **params)

    def predict(self, X):
        values = X @ self.coef_.T + self.intercept_
        return self.classes_.take(
            values.argmax(axis=1) if len(self.coef_) > 1 else values[:, 0] > 0
        )


class LinearSVR(_Liblinear):
    def __init__(self, **params) -> None:
        super().__init__(loss="epsilon_insensitive", **params)

    def predict(self, X):
        return X @ self.coef_[0] + self.intercept_
