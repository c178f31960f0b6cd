"""Solvers that hold w itself, so that a step costs a pass over the data and no kernel values."""
