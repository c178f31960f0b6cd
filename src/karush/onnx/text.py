"""A column of text as TF-IDF features, in ONNX."""

import numpy as np

from karush.onnx.graph import Graph
from karush.tables.text import SEPARATORS, Text


def _words(g: Graph, texts: str) -> tuple[str, str]:
    """All the words of some texts, and the number of the text that each is from."""
    n_rows = g("Gather", g("Shape", texts), 0)
    words, rows = texts, g("Range", 0, n_rows, 1)
    for separator in SEPARATORS:
        parts = g.split(words, separator)  # a matrix, padded with empty strings
        filled = g("NonZero", g("Not", g("Equal", parts, np.array(""))))
        words = g("GatherND", parts, g("Transpose", filled))
        rows = g("Gather", rows, g("Gather", filled, 0))
    return words, rows


def tf_idf(g: Graph, texts: str, feature: Text) -> str:
    """As `Text.encode`. Unknown words are counted in one more column, which is cut off."""
    # One more text, which is never split away, spares the operators an input with no words.
    padded, width = g("Concat", texts, np.array(["_"]), axis=0), feature.width
    words, rows = _words(g, padded)
    columns = g.look_up(words, feature.places | {"_": width}, width)
    zeros = g("Expand", 0.0, g("Concat", g("Shape", padded), [width + 1], axis=0))
    places = g("Concat", g("Unsqueeze", rows, [1]), g("Unsqueeze", columns, [1]), axis=1)
    counts = g("ScatterND", zeros, places, g("Expand", 1.0, g("Shape", rows)), reduction="add")
    counts = g("Slice", counts, [0, 0], [-1, -1])
    # The logarithm of a count of 0 is −∞, which the maximum turns into 0.
    X = g("Mul", g("Max", g("Add", g("Log", counts), 1.0), 0.0), feature.idf)
    return g("Div", X, g("Max", g("Sqrt", g("ReduceSumSquare", X, [1])), np.finfo(float).tiny))
