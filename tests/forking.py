"""Ask a question in a forked child."""

import multiprocessing
import sys
import warnings

import pytest


def in_forked_child(question):
    """Whether a function gives a true answer there, without hanging."""
    if sys.platform != "linux":
        pytest.skip("fork is only dependable on Linux")
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(not question()))
    with warnings.catch_warnings(action="ignore"):  # that the process has threads
        child.start()
    child.join(60)
    child.kill()
    return child.exitcode == 0
