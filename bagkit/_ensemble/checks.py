"""The scikit-learn estimator checks that no ensemble of drawn rows can pass."""

from bagkit._checks import is_integer
from bagkit._typing import Estimator


def expected_failed_checks(estimator: Estimator) -> dict[str, str]:
    """Name the scikit-learn estimator checks that an estimator is expected to fail.

    Pass this function as `expected_failed_checks` to `parametrize_with_checks`, or its result to
    `check_estimator`.

    Parameters
    ----------
    estimator : estimator
        A bagkit estimator.

    Returns
    -------
    dict
        The reason for each check. It is empty where no rows are drawn.
    """
    if hasattr(estimator, "bootstrap"):  # else it is a search, which always draws rows
        size = estimator.max_samples
        takes_all = size is None or (size == 1 and not is_integer(size))
        if takes_all and not estimator.bootstrap and estimator.sampler is None:
            return {}
    reason = "A weighted row is drawn or left out whole, while its copies are drawn one by one."
    checks = {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }
    if getattr(estimator, "calibration", None) and hasattr(estimator, "class_weight"):
        checks["check_class_weight_classifiers"] = "Calibration undoes class_weight's shift."
    return checks
