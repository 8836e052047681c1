"""Linear paths: for each output, a transfer function and a dead time from each driver."""
