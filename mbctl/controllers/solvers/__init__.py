"""The solvers of a `Problem`."""
