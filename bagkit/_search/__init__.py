"""Tune an ensemble on its out-of-bag rows."""
