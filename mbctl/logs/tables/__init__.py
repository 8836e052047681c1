"""From a file or a DataFrame to columns of cells."""
