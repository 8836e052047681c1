"""From time columns to evenly running seconds."""
