"""Read and write karush's model file. `docs/formats.md` describes it."""

import contextlib
import zipfile
from collections.abc import Iterator
from functools import cache, partial
from importlib import metadata
from typing import TYPE_CHECKING

from karush.formats.migrations import upgraded
from karush.formats.schema import check_estimator, need, record_of, section_of
from karush.model import Saved
from karush.runtime import archive
from karush.runtime.files import PathLike

if TYPE_CHECKING:
    from karush.tables.model import TableModel

VERSION = 3
#: karush compresses nothing. A model that its user has compressed may inflate so many times more.
_INFLATION = 30


@cache
def _writer() -> str:
    return metadata.version("karush")


def write(value: "Saved | TableModel", path: PathLike) -> None:
    """Nothing is written that `read` would refuse."""
    saved, table = value if isinstance(value, Saved) else value.estimator, None
    check_estimator(saved)
    if not isinstance(value, Saved):
        from karush.formats.table_schema import check_table, table_section  # imports pandas

        check_table(value)
        table = table_section(value)
    head = {"format": "karush", "version": VERSION, "writer": _writer()}
    archive.write({**head, "estimator": section_of("estimator", saved), "table": table}, path)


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


def read(path: PathLike) -> "Saved | TableModel":
    with open(path, "rb") as file:
        if file.peek().startswith(b"svm_type"):
            raise ValueError(f"{path} is a LIBSVM model. Use it with karush-svm-predict.")
        if not file.peek().startswith(b"PK"):
            raise ValueError(
                f"{path} is not a sound karush model, nor the start of one. Give a file that "
                "karush.save or karush fit wrote."
            )
        with blaming(path):
            members = zipfile.ZipFile(file)
        archive.check_inflation(members, path, _INFLATION)
        with blaming(path):
            document = archive.read_document(members)
            need(
                document["format"] == "karush" and document["version"] >= 1, "its format is unknown"
            )
        if document["version"] > VERSION:
            raise ValueError(
                f"{path} is in version {document['version']} of the model format, and this karush "
                f"reads up to version {VERSION}. Upgrade karush to open it."
            )
        with blaming(path):
            array = cache(partial(archive.read_array, members))
            old = document["version"] < VERSION
            return _contents(upgraded(document, array) if old else archive.decode(document, array))


def _contents(sections: dict[str, archive.Plain]) -> "Saved | TableModel":
    check_estimator(saved := record_of("estimator", sections["estimator"]))
    if sections["table"] is None:
        return saved
    from karush.formats.table_schema import check_table, table_model  # imports pandas

    check_table(table := table_model(sections["table"], saved))
    return table
