"""LIBSVM's text files: data, models and ranges."""
