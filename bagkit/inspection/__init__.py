"""Look inside a fitted ensemble. Each result prints as a table and has a `plot` method."""

from bagkit.inspection._bias_variance import BiasVariance, bias_variance
from bagkit.inspection._curve import OOBCurve, oob_curve
from bagkit.inspection._importance import PermutationImportance, oob_permutation_importance
from bagkit.inspection._report import MemberReport, member_report

__all__ = [
    "BiasVariance",
    "MemberReport",
    "OOBCurve",
    "PermutationImportance",
    "bias_variance",
    "member_report",
    "oob_curve",
    "oob_permutation_importance",
]
