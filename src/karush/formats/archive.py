"""The model file: a ZIP archive of one JSON document and the arrays that it refers to.

Only plain data and the classes in `_RECORDS` can be written, and reading runs no stored code.
"""

import contextlib
import dataclasses
import datetime
import json
import math
import os
import zipfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib import import_module, metadata
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

from karush.formats.migrations import upgraded
from karush.formats.soundness import check, need
from karush.runtime.files import PathLike, replacing

VERSION = 3

_DOCUMENT = "model.json"
#: Any ZIP archive may inflate to so many bytes, however small it is.
_FREE_BYTES = 2**25
#: karush compresses nothing. A model that its user has compressed may inflate so many times more.
_INFLATION = 30
#: Each class's module, which is imported only for a file that needs it.
_RECORDS = {
    "Certificate": "certificate",
    "PairCertificates": "certificate",
    "Status": "certificate",
    "Ragged": "runtime.ragged",
    "Kernel": "kernels",
    "Model": "training.model",
    "Saved": "formats.soundness",
    "TableModel": "tables.model",
    "Categorical": "tables.encode",
    "Indexed": "tables.encode",
    "Labels": "tables.encode",
    "Numeric": "tables.encode",
    "Vector": "tables.encode",
}


def _sparse(kind: Any, data: Any, indices: Any, indptr: Any, shape: Any) -> Any:
    need(indices.dtype.kind == indptr.dtype.kind == "i", "sparse indices are not whole numbers")
    return kind((data, indices, indptr), shape)


#: What makes each other kind of object from its contents.
_PLAIN: dict[str, Any] = {
    "float": float,
    "date": datetime.date.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
    "timedelta": lambda parts: datetime.timedelta(*parts),
    "tuple": tuple,
    "dict": dict,
    "items": dict,
    "objects": partial(np.fromiter, dtype=object),
    "masked": np.ma.array,
    "csr_array": partial(_sparse, sp.csr_array),
    "csr_matrix": partial(_sparse, sp.csr_matrix),
}


#: The name and the array of each member of the archive, by where the array's values lie.
Members: TypeAlias = dict[Any, tuple[str, Any]]


@cache
def _record_class(name: str) -> Any:
    return getattr(import_module(f"karush.{_RECORDS[name]}"), name)


def encode(value: Any, arrays: Members) -> Any:
    """A value as JSON, in which every object is {kind: contents}. Arrays go into `arrays`."""

    def each(fields: dict[str, Any]) -> dict[str, Any]:
        return {name: encode(part, arrays) for name, part in fields.items()}

    value = value.item() if isinstance(value, np.generic) else value
    kind = type(value).__name__
    if type(value) is float and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) in (datetime.date, datetime.datetime):
        return {kind: value.isoformat()}
    if type(value) is datetime.timedelta:
        return {kind: [value.days, value.seconds, value.microseconds]}
    if isinstance(value, list | range):
        return [encode(item, arrays) for item in value]
    if type(value) is tuple:
        return {"tuple": encode(list(value), arrays)}
    if isinstance(value, dict):
        if all(type(key) is str for key in value):
            return {"dict": each(value)}
        return {"items": encode([list(item) for item in value.items()], arrays)}
    if isinstance(value, np.ma.MaskedArray):
        return {"masked": each({"data": value.data, "mask": np.ma.getmaskarray(value)})}
    if isinstance(value, np.ndarray):
        return _encode_array(value, arrays)
    if kind in ("csr_array", "csr_matrix"):
        return {kind: each({n: getattr(value, n) for n in ("data", "indices", "indptr", "shape")})}
    if kind in _RECORDS and type(value) is _record_class(kind):
        if not dataclasses.is_dataclass(value):
            return {kind: value.value}
        return {kind: each({f.name: getattr(value, f.name) for f in dataclasses.fields(value)})}
    raise TypeError(f"A model file holds only plain data, and cannot hold a {kind}.")


def _encode_array(array: Any, arrays: Members) -> Any:
    if array.dtype == object:
        return {"objects": encode(array.tolist(), arrays)}
    # An array is stored once, however many attributes hold it.
    key = array.ctypes.data if array.size else id(array), array.shape, array.strides, array.dtype
    return {"array": arrays.setdefault(key, (f"{len(arrays)}.npy", array))[0]}


def _array(archive: zipfile.ZipFile, name: str) -> Any:
    with archive.open(name) as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        need(not member.read(1), f"{name} is too long")  # the checksum is tested at its end
    return array


def _decode(node: Any, version: int, array: Callable[[str], Any]) -> Any:
    if isinstance(node, list):
        return [_decode(item, version, array) for item in node]
    if not isinstance(node, dict):
        return node
    ((kind, body),) = node.items()
    if kind == "array":
        return array(body)
    make = _PLAIN.get(kind) or _record_class(kind)
    if not isinstance(body, dict):
        return check(make(_decode(body, version, array)))
    value = make(**{name: _decode(part, version, array) for name, part in body.items()})
    return check(upgraded(value, version))


@cache
def _writer() -> str:
    return metadata.version("karush")


def write(value: Any, path: PathLike) -> None:
    """The same value always gives the same bytes."""
    arrays: Members = {}
    document = {"format": "karush", "version": VERSION, "writer": _writer()}
    text = json.dumps({**document, "model": encode(value, arrays)}, allow_nan=False)
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), text)
        for name, array in arrays.values():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


@contextlib.contextmanager
def blaming(path: PathLike) -> Iterator[None]:
    """Whatever goes wrong while a file's contents are put together is a fault of the file."""
    try:
        yield
    except ImportError:
        raise
    except Exception as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        raise ValueError(
            f"{path} is not a sound karush model: {str(cause).rstrip('.')}. It may be damaged or "
            "cut short: copy it or save it again."
        ) from error


def check_inflation(archive: zipfile.ZipFile, path: PathLike, ratio: int) -> None:
    """Refuse an archive that would take far more memory than its size suggests."""
    members = archive.infolist()
    # Python inflates these two without regard to the size that a member declares.
    if any(each.compress_type in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA) for each in members):
        raise ValueError(f"{path} is compressed by bzip2 or LZMA. Zip it again with deflate.")
    size, limit = (
        sum(each.file_size for each in members),
        _FREE_BYTES + ratio * os.path.getsize(path),
    )
    if size > limit:
        raise ValueError(
            f"{path} would inflate to {size >> 20:,} MB, and the limit for a file of its size is "
            f"{limit >> 20:,} MB. If you trust it, unzip it and zip it again without compression."
        )


def read(path: PathLike) -> Any:
    """A `Saved` estimator or a `TableModel`, each part of which has passed `check`."""
    with open(path, "rb") as file:
        if file.peek().startswith(b"svm_type"):
            raise ValueError(f"{path} is a LIBSVM model. Use it with karush-svm-predict.")
        if not file.peek().startswith(b"PK"):
            raise ValueError(
                f"{path} is not a sound karush model, nor the start of one. Give a file that "
                "karush.save or karush fit wrote."
            )
        with blaming(path):
            archive = zipfile.ZipFile(file)
        check_inflation(archive, path, _INFLATION)
        with blaming(path), archive.open(_DOCUMENT) as member:
            # With no size, `read` would inflate more than the member declares.
            document = json.loads(member.read(archive.getinfo(_DOCUMENT).file_size))
            if document["format"] != "karush" or not document["version"] >= 1:
                raise ValueError("its format is unknown")
        if document["version"] > VERSION:
            raise ValueError(
                f"{path} is in version {document['version']} of the model format, and this karush "
                f"reads up to version {VERSION}. Upgrade karush to open it."
            )
        with blaming(path):
            model = _decode(document["model"], document["version"], cache(partial(_array, archive)))
            if type(model).__name__ not in ("Saved", "TableModel"):
                raise ValueError("it holds no model")
    return model
