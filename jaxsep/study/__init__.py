"""The Monte Carlo over skies and gain draws, and its store."""

from jaxsep.study.results import Study
from jaxsep.study.wishart import without_changing_sources

__all__ = ["Study", "without_changing_sources"]
