"""What no other library's forest can express."""

from bagkit._ensemble.combine import ORDER_STATISTICS, Combiner
from bagkit._forest import Forest
from bagkit._members.trees import TreeMembers
from bagkit._typing import Estimator

_REMEDIES = {
    "category": ("categories", "Encode them as numbers, such as with OrdinalEncoder,"),
    "date": ("dates", "Convert them to numbers, such as days since the first,"),
    "duration": ("durations", "Convert them to numbers, such as seconds,"),
}


def exportable(forest: Estimator, library: str) -> tuple[TreeMembers, Combiner]:
    """Return a forest's trees and how they combine, or say why `library` cannot match it."""
    if not isinstance(forest, Forest):
        kind = type(forest)
        raise TypeError(
            f"forest must be one of bagkit's random forests or extra-trees. Got {kind.__name__} "
            f"from {kind.__module__.partition('.')[0]}. Of a search, pass best_estimator_; of a "
            "pipeline, the last step."
        )
    fitted = forest._require_fitted()
    members, rule = fitted.members, fitted.combiner.rule
    assert isinstance(members, TreeMembers)
    refusal = f"Cannot export this forest to {library}"
    if rule in ORDER_STATISTICS:
        raise ValueError(
            f"{refusal}, which takes the mean of the trees: it was fitted with "
            f"aggregation={rule!r}. Refit it with aggregation='mean'."
        )
    if fitted.calibration is not None:
        raise ValueError(
            f"{refusal}, whose forests have no calibration. Refit it with calibration=None."
        )
    for column, held in enumerate(members.schema.kinds):
        if held in _REMEDIES:
            what, remedy = _REMEDIES[held]
            raise ValueError(
                f"{refusal}, whose trees take only numbers: {members.schema.label(column)} holds "
                f"{what}. {remedy} and refit."
            )
    return members, fitted.combiner
