"""Free text as TF-IDF features. scikit-learn finds the vocabulary, and prediction needs only it.

ONNX can split a text at a given character and look a word up, but has no portable regular
expressions or lower case. So words are defined in those terms here too.
"""

import string
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from karush.runtime.arrays import Floats, Matrix
from karush.runtime.caching import cached_property
from karush.tables.cells import Cells, Findings
from karush.tables.encode import EMPTY

#: Words lie between these characters.
SEPARATORS = " \t\n\r\xa0" + string.punctuation.replace("_", "") + "‘’“”„«»–—…¿¡，。、"
_TO_SPACES = str.maketrans(SEPARATORS, " " * len(SEPARATORS))


def words_in(text: str) -> list[str]:
    """Those of at least two characters, as they are spelled."""
    return [word for word in text.translate(_TO_SPACES).split(" ") if len(word) > 1]


def texts_of(cells: Cells) -> list[str]:
    """The distinct cells. An empty one among numbers is NaN."""
    return [str(cell) if cell == cell else "" for cell in cells.contents()]


def usual_spellings(word: str) -> tuple[str, str, str]:
    return word.upper(), word.capitalize(), word


@dataclass(frozen=True)
class Text:
    """For each word, (1 + log of its count) × its `idf`. Each row is then scaled to length 1."""

    name: str
    #: In lower case. Each also matches in capitals, and with a first capital.
    words: tuple[str, ...]
    idf: Floats
    #: Other spellings that the training file had, such as McDonald.
    aliases: tuple[str, ...] = ()

    @property
    def width(self) -> int:
        return len(self.words)

    @cached_property
    def places(self) -> dict[str, int]:
        """Each spelling's place among the words."""
        own = {word: place for place, word in enumerate(self.words)}
        usual = {each: place for word, place in own.items() for each in usual_spellings(word)}
        return usual | {alias: own[alias.lower()] for alias in self.aliases} | own

    def encode(self, cells: Cells, findings: Findings) -> Matrix:
        places = self.places
        known = [[places[w] for w in words_in(text) if w in places] for text in texts_of(cells)]
        sizes = np.array(list(map(len, known)), int)
        findings.add(self.name, f"{EMPTY}, or with no known word,", cells.counts[sizes == 0].sum())
        columns = np.fromiter((place for row in known for place in row), int)
        keys = np.arange(len(known)).repeat(sizes) * self.width + columns
        keys, counts = np.unique(keys, return_counts=True)
        rows, columns = np.divmod(keys, self.width)
        values = (1 + np.log(counts)) * self.idf[columns]
        values /= np.sqrt(np.bincount(rows, values * values))[rows]
        starts = rows.searchsorted(np.arange(len(known) + 1))
        X = sp.csr_array((values, columns, starts), (len(known), self.width))
        return X if len(known) == len(cells.codes) == 1 else X[cells.codes]
