"""Select the number of components."""
