"""The `estimator` parameter of Bagging: one model or several, their tags and fit parameters."""

from typing import Any

from sklearn import get_config
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import get_routing_for_object, process_routing

from bagkit._members.recipe import tags_of
from bagkit._typing import Estimator, Ints

Named = list[tuple[str, Estimator]]


def as_named(estimator: Any) -> Named:
    """Return a list of `(name, model)` pairs as it is, and anything else as an empty list."""
    is_named = isinstance(estimator, list | tuple) and all(
        isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], str)
        for pair in estimator
    )
    return [(name, model) for name, model in estimator] if is_named else []


def check_base_models(models: Named, *, classify: bool) -> None:
    names = [name for name, _ in models]
    if len(set(names)) < len(names) or any("__" in name for name in names):
        raise ValueError(f"The names in estimator must differ, and hold no '__'. Got {names}.")
    for _, model in models:
        is_model = all(hasattr(model, method) for method in ("fit", "predict", "get_params"))
        if not is_model or isinstance(model, type):
            raise TypeError(
                "estimator must be None, a model with fit, predict and get_params, such as SVC(), "
                f"or a list of (name, model) pairs. Got {model!r}."
            )
        other = "regressor" if classify else "classifier"
        if getattr(tags_of(model), "estimator_type", None) == other:
            raise TypeError(f"estimator {model!r} is a {other}. Use Bagging{other.title()} for it.")


def follow_tags(tags: Tags, models: Named) -> Tags:
    """Accept what all of the base models accept, and demand what any of them demands."""
    bases = [base for _, model in models if (base := tags_of(model)) is not None]

    def follow(group: str, names: tuple[str, ...], combine: Any) -> None:
        own, theirs = getattr(tags, group), [getattr(base, group) for base in bases]
        for name in names if own and theirs and all(theirs) else ():
            setattr(own, name, combine(getattr(their, name) for their in theirs))

    shapes = ("one_d_array", "two_d_array", "three_d_array", "sparse")
    follow("input_tags", (*shapes, "categorical", "string", "dict", "allow_nan"), all)
    follow("input_tags", ("positive_only", "pairwise"), any)
    follow("target_tags", ("multi_output", "single_output"), all)
    follow("target_tags", ("positive_only",), any)
    follow("classifier_tags", ("multi_class", "multi_label"), all)
    follow("classifier_tags", ("poor_score",), any)
    follow("regressor_tags", ("poor_score",), any)
    tags.non_deterministic = any(base.non_deterministic for base in bases)
    return tags


def route(
    ensemble: Estimator, models: Named, fit_params: dict[str, Any], groups: Ints | None
) -> list[dict[str, Any]]:
    """Return each base model's fit parameters."""
    is_routing = get_config()["enable_metadata_routing"]
    if is_routing and fit_params:
        routed = process_routing(ensemble, "fit", **fit_params)
        shares = [dict(routed[name]["fit"]) for name, _ in models]
    else:
        # As in a pipeline, "name__parameter" is for one of several models. The rest are for all.
        prefixes = tuple(f"{name}__" for name, _ in as_named(ensemble.estimator))
        common = {key: value for key, value in fit_params.items() if not key.startswith(prefixes)}
        shares = [dict(common) for _ in models]
        for share, prefix in zip(shares, prefixes, strict=False):
            own = {key: value for key, value in fit_params.items() if key.startswith(prefix)}
            share |= {key.removeprefix(prefix): value for key, value in own.items()}
    for share, (_, model) in zip(shares, models, strict=True):
        can_pass = groups is not None and (is_routing or not isinstance(model, Pipeline))
        if can_pass and _asks_for_groups(model):
            share["groups"] = groups
    return shares


def _asks_for_groups(model: Estimator) -> bool:
    try:
        return bool(get_routing_for_object(model).consumes("fit", ["groups"]))
    except NotImplementedError:  # a few of scikit-learn's own models have no routing
        return False
