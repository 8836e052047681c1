"""A log made ready for fitting."""
