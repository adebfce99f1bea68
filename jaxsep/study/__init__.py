"""The Monte Carlo over skies and gain draws, and its store."""

from jaxsep.study.results import Study

__all__ = ["Study"]
