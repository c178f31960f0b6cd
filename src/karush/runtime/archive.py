"""Plain data in a ZIP archive: one JSON document, and the NumPy arrays that it refers to.

What JSON cannot hold is written as an object with one key, which is "$" and the kind of value.
Reading runs no stored code.
"""

import datetime
import json
import math
import os
import zipfile
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

from karush.runtime.arrays import Floats, Indices, Matrix
from karush.runtime.files import PathLike, replacing

#: JSON, or the data that it stands for. Its type is known only once it has been checked.
Plain: TypeAlias = Any
#: The name and the array of each member of the archive, by where the array's values lie.
Members: TypeAlias = dict[Hashable, tuple[str, Floats]]

_DOCUMENT = "model.json"
#: Any ZIP archive may inflate to so many bytes, however small it is.
_FREE_BYTES = 2**25


def _sparse(kind: type, data: Floats, indices: Indices, indptr: Indices, shape: Plain) -> Matrix:
    """Compiled code checks no bounds, so they are checked here."""
    if not indices.dtype.kind == indptr.dtype.kind == "i" or (np.diff(indptr) < 0).any():
        raise ValueError("a sparse matrix's rows are malformed")
    matrix = kind((data, indices, indptr), shape)
    matrix.check_format()
    if not matrix.has_canonical_format:
        raise ValueError("a sparse matrix's indices are out of order")
    return matrix


#: What makes each kind of value from its contents.
KINDS: dict[str, Callable[..., Plain]] = {
    "float": float,
    "date": datetime.date.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
    "timedelta": lambda parts: datetime.timedelta(*parts),
    "tuple": tuple,
    "items": dict,
    "objects": partial(np.fromiter, dtype=object),
    "masked": np.ma.array,
    "csr_array": partial(_sparse, sp.csr_array),
    "csr_matrix": partial(_sparse, sp.csr_matrix),
}


def encode(value: Plain, arrays: Members) -> Plain:
    """A value as JSON. Its arrays go into `arrays`."""
    value = value.item() if isinstance(value, np.generic) else value
    if type(value) is float and not math.isfinite(value):
        return {"$float": repr(value)}
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, list | range):
        return [encode(item, arrays) for item in value]
    if isinstance(value, dict) and all(type(key) is str and key[:1] != "$" for key in value):
        return {key: encode(part, arrays) for key, part in value.items()}
    if type(value) in (np.ndarray, np.memmap) and value.dtype != object:
        # An array is stored once, however many places hold it.
        key = (
            value.ctypes.data if value.size else id(value),
            value.shape,
            value.strides,
            value.dtype,
        )
        return {"$array": arrays.setdefault(key, (f"{len(arrays)}.npy", value))[0]}
    kind, contents = _contents(value)
    return {f"${kind}": encode(contents, arrays)}


def _contents(value: Plain) -> tuple[str, Plain]:
    """One of `KINDS`, and what that makes the value from."""
    kind = type(value).__name__
    if type(value) in (datetime.date, datetime.datetime):
        return kind, value.isoformat()
    if type(value) is datetime.timedelta:
        return kind, [value.days, value.seconds, value.microseconds]
    if type(value) is tuple:
        return kind, list(value)
    if isinstance(value, dict):
        return "items", [list(item) for item in value.items()]
    if isinstance(value, np.ma.MaskedArray):
        return "masked", {"data": value.data, "mask": np.ma.getmaskarray(value)}
    if isinstance(value, np.ndarray):
        return "objects", value.tolist()
    if kind in ("csr_array", "csr_matrix"):
        return kind, {name: getattr(value, name) for name in ("data", "indices", "indptr", "shape")}
    raise TypeError(f"A model file holds only plain data, and cannot hold a {kind}.")


def decode(node: Plain, array: Callable[[str], Floats]) -> Plain:
    """The inverse of `encode`, given a way to read a member by its name."""
    if isinstance(node, list):
        return [decode(item, array) for item in node]
    if not isinstance(node, dict):
        return node
    if not any(key[:1] == "$" for key in node):
        return {key: decode(part, array) for key, part in node.items()}
    ((key, contents),) = node.items()
    if key == "$array":
        return array(contents)
    make, contents = KINDS[key[1:]], decode(contents, array)
    return make(**contents) if isinstance(contents, dict) else make(contents)


def write(value: dict[str, Plain], path: PathLike) -> None:
    """The same value always gives the same bytes."""
    arrays: Members = {}
    text = json.dumps(encode(value, arrays), allow_nan=False)
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), text)
        for name, array in arrays.values():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read_document(archive: zipfile.ZipFile) -> Plain:
    with archive.open(_DOCUMENT) as member:
        # With no size, `read` would inflate more than the member declares.
        return json.loads(member.read(archive.getinfo(_DOCUMENT).file_size))


def read_array(archive: zipfile.ZipFile, name: str) -> Floats:
    with archive.open(name) as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        if member.read(1):  # the checksum is tested at its end
            raise ValueError(f"{name} is too long")
    return array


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
