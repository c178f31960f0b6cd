"""`python -m karush script.py` runs a script with karush's SVMs in place of scikit-learn's."""

import argparse
import runpy
import sys
from pathlib import Path

from karush.patching import patch_sklearn


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m karush",
        description="Run a Python program with karush's SVMs in place of sklearn.svm's.",
    )
    parser.add_argument("-m", dest="module", action="store_true", help="run a module, by its name")
    parser.add_argument("script", help="the program's file")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to the program")
    # Only the words up to the script are ours. argparse would drop a "--" from the rest.
    n_own = 3 if sys.argv[1:2] == ["-m"] else 2
    given = parser.parse_args(sys.argv[1:n_own])
    if not (given.module or Path(given.script).exists()):
        parser.error(f"there is no file {given.script}. For karush's commands, run karush --help.")
    patch_sklearn()
    sys.argv = sys.argv[n_own - 1 :]
    if given.module:
        names = runpy.run_module(given.script, run_name="__main__", alter_sys=True)
    else:
        if not sys.flags.safe_path:  # as Python does, so that the script finds its neighbours
            sys.path[0] = str(Path(given.script).resolve().parent)
        names = runpy.run_path(given.script, run_name="__main__")
    # The program's threads and exit handlers may still pickle its classes, by way of `__main__`.
    vars(sys.modules["__main__"]).update(names)


if __name__ == "__main__":
    main()
