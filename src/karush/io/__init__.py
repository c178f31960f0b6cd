"""Files: LIBSVM text, tables and models. Nothing here knows scikit-learn."""
