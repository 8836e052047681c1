"""A model as C that depends on nothing."""
