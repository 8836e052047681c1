"""The iterated extended Kalman smoother, which learns its variances from the log."""
