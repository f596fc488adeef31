"""Docstring text that the four forests share."""

FOREST = {
    "about_random_forests": """
    The method is Breiman's ("Random Forests", 2001). X may hold text, categories, dates and
    missing values.""",
    "about_extra_trees": """
    The method is that of Geurts, Ernst and Wehenkel ("Extremely randomized trees", 2006). X may
    hold text, categories, dates and missing values.""",
    "classifier_start": """
    n_estimators : int or "auto", default=100
        {n_estimators}
    criterion : {"gini", "entropy", "log_loss"}, default="gini"
        The impurity that splits reduce. The last two are the same.
    {sizes}
    max_features : int, float, {"sqrt", "log2"} or None, default="sqrt"
        {max_features}
    {stopping}""",
    "regressor_start": """
    n_estimators : int or "auto", default=100
        {n_estimators}
    criterion : {"squared_error", "absolute_error", "poisson"}, default="squared_error"
        The loss that splits reduce. Under "absolute_error" a leaf predicts its median. "poisson"
        is for counts and rates.
    {sizes}
    max_features : int, float, {"sqrt", "log2"} or None, default=1.0
        {max_features}
    {stopping}""",
    "classifier_rest": """
    {running}
    class_weight : dict, list of dicts, "balanced", "balanced_subsample" or None, default=None
        How much each label matters; a list has a dict for each target. The strings give all
        classes the same total, in the data or in each bag. Lighter classes are thinned out in each
        bag, because a pure leaf would ignore their weight.
    {shaping}
    {voting}
    {estimator_weights}
    {classifier_sampler}
    {calibration}
    {categorical_features}""",
    "regressor_rest": """
    {running}
    {shaping}
    {aggregation}
    {estimator_weights}
    {regressor_sampler}
    {categorical_features}
    keep_targets : bool, default=False
        Keep the training targets, and which leaves they fall in, for `predict_quantiles`. That
        takes 2 to 6 bytes for each row and tree.""",
    "sizes": """
    max_depth : int or None, default=None
        The most splits on the way to a leaf.
    min_samples_split : int or float, default=2
        The fewest distinct rows that a node needs to be split: a count, or a fraction of X.
    min_samples_leaf : int or float, default=1
        The fewest distinct rows in a leaf: a count, or a fraction of X.
    min_weight_fraction_leaf : float, default=0.0
        The least share of its tree's weight that a leaf holds.""",
    "max_features": """
        The columns drawn at each split: a count, a fraction, a function of their number, or None
        for all. If none of them varies in the node, more are drawn until one does.""",
    "stopping": """
    max_leaf_nodes : int or None, default=None
        The most leaves in a tree. The splits that gain most are made first.
    min_impurity_decrease : float, default=0.0
        The least that a split must lower its tree's mean impurity.""",
    "bootstrap": """
        Draw rows with replacement. False gives each tree all rows or, with `max_samples`, some of
        them, which is pasting.""",
    "running": """
    {oob_score}
    {n_jobs}
    {random_state}
    {verbose}
    {warm_start}""",
    "shaping": """
    ccp_alpha : float, default=0.0
        Prune each tree to the lowest mean impurity plus this much for every leaf.
    {max_samples}
    monotonic_cst : array-like of shape (n_features,) or None, default=None
        For each column, 1 if predictions may only rise with it, -1 if they may only fall, else 0.
        It needs one numeric target, or two classes, of which it governs the second.""",
    "categorical_features": """
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        The columns whose values have no order. "from_dtype" takes those that hold text or have a
        categorical type. A mask, positions or names take those, and any that hold text.""",
}
