"""The tree engine. It knows only arrays, and importing its kernels imports Numba."""
