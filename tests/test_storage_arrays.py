"""Models whose arrays are not NumPy's plain ones can be saved."""

import joblib
import numpy as np
import pytest
import scipy.sparse as sp
from problems import blobs

import karush
from karush.formats.schema import need_array


def reloaded(model, folder):
    karush.save(model, folder / "model.karush")
    return karush.load(folder / "model.karush")


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("name", ["SVC", "SVR", "LinearSVC"])
def test_a_memory_mapped_model(name, container, tmp_path):
    X, y = blobs(0, classes=3)
    joblib.dump(model := getattr(karush, name)().fit(container(X), y), tmp_path / "mapped")
    mapped = joblib.load(tmp_path / "mapped", mmap_mode="r")
    np.testing.assert_array_equal(reloaded(mapped, tmp_path).predict(X), model.predict(X))


@pytest.mark.parametrize("kind", ["i4", "f8", "U2"])
@pytest.mark.parametrize("name", ["SVC", "LinearSVC"])
def test_labels_of_the_other_byte_order(name, kind, tmp_path):
    X, y = blobs(0, classes=3)
    model = getattr(karush, name)().fit(X, y.astype(np.dtype(kind).newbyteorder()))
    assert reloaded(model, tmp_path).predict(X).tolist() == model.predict(X).tolist()


@pytest.mark.parametrize("kind", "fi")
def test_what_compiled_code_reads_must_be_native(kind):
    with pytest.raises(ValueError, match="byte order"):
        need_array("values", np.zeros(3, np.dtype(f"{kind}8").newbyteorder()), 3, kinds=kind)
