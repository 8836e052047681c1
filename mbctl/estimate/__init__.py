"""Estimating what is not measured, from whichever readings arrive."""
