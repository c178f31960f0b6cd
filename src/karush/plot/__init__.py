"""Pictures of fitted models. Each function draws on `ax`, or on a new figure, and returns it."""

from karush.plot.solution import boundary, convergence, slackness
from karush.plot.tuning import heat_map, path

__all__ = ["boundary", "convergence", "heat_map", "path", "slackness"]
