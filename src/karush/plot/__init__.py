"""Pictures of fitted models. Each function draws on `ax`, or on a new figure, and returns it."""

from karush.plot.progress import convergence
from karush.plot.solution import boundary, slackness

__all__ = ["boundary", "convergence", "slackness"]
