"""Machinery that knows nothing about SVMs: compilation, vector types and threads."""
