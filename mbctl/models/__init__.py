"""Models: their equations, the compiled form of those, and the model file."""
