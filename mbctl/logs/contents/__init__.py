"""From a table to the signals in it, each with its times and its unit."""
