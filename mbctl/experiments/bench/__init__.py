"""The studies behind `mbctl bench`."""
