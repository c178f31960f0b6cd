"""Drop-ins for LIBSVM's tools. To start quickly they load neither scikit-learn nor Typer."""
