"""A kernel is one class: defining it makes it work through every route."""

import subprocess
import sys

import pytest

PROGRAM = """
import numpy as np
from karush import kernels

class Exponential(kernels.Kernel):
    name, definite = "exponential", True

    @property
    def transform(self):
        return kernels.Transform("exp", self.gamma, self.coef0)

    def magnitudes(self, norms):
        return np.sqrt(self.diagonal(norms))

import onnxruntime, pandas as pd, karush
from typer.testing import CliRunner
from karush.cli.main import main

X = np.random.default_rng(0).normal(size=(900, 3))
y, K = X[:, 0] * X[:, 1] > 0, np.exp(0.2 * X @ X.T - 1)
model = karush.SVC(kernel="exponential", gamma=0.2, coef0=-1).fit(X, y)
truth = K[:, model.support_] @ model.dual_coef_[0] + model.intercept_
assert karush.certify(model, X, y).status == "optimal"
peer = karush.SVC(kernel="precomputed").fit(K, y)
assert np.isclose(model.certificate_.dual, peer.certificate_.dual, 1e-4)
karush.save(model, "model")
assert np.allclose(karush.load("model").decision_function(X), truth)
graph = onnxruntime.InferenceSession(karush.to_onnx(model).SerializeToString())
assert np.allclose(graph.run(["decisions"], {"X": X})[0][:, 0], truth)
assert karush.SVCCV(kernel="exponential", Cs=[9], gammas=[0.01, 0.2]).fit(X, y).best_score_ > 0.9
pd.DataFrame(X, columns=list("abc")).assign(y=y).to_csv("t.csv", index=False)
flags = "fit t.csv --target y --kernel exponential --C 1 --gamma 0.2".split()
assert CliRunner().invoke(main, flags).exit_code == 0
"""


def test_a_new_kernel_needs_only_its_class(tmp_path):
    pytest.importorskip("onnxruntime")
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], cwd=tmp_path, capture_output=True, text=True
    )
    assert not done.returncode, done.stderr
