"""One module for each entry of `catalog.methods.METHODS`, imported only when the method runs."""
