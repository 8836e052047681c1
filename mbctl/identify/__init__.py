"""Identification: from a log to a model."""
