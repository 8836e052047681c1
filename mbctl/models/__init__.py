"""The kinds of equations, `Model` with its public methods, its file and its exports."""
