"""First guesses, and changes of structure that keep what a model predicts."""
