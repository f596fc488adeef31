"""The steps of `fit_partitions`: survey the partitions, plan pools of rows, fill them."""
