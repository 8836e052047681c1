"""Episodes of named signals, and their files."""
