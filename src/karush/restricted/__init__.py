"""The SVM whose w is restricted to the span of a few training rows, the *landmarks* (Nyström)."""
