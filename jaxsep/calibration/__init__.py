"""Gain errors: their priors, their effect on the CMB, and the cures."""

from jaxsep.calibration import theory
from jaxsep.calibration.audit import Audit
from jaxsep.calibration.baseline import baseline_bias
from jaxsep.calibration.budget import Budget
from jaxsep.calibration.methods import in_domain
from jaxsep.calibration.scale_cells import Scales
from jaxsep.calibration.selfcal_result import Calibration
from jaxsep.calibration.sensitivity import Sensitivity
from jaxsep.calibration.subsets import channel_subsets
from jaxsep.calibration.summary import Summary

__all__ = [
    "Audit",
    "Budget",
    "Calibration",
    "Scales",
    "Sensitivity",
    "Summary",
    "baseline_bias",
    "channel_subsets",
    "in_domain",
    "theory",
]
