"""What stands between the plant and the optimiser: on the way in, and on the way out."""
