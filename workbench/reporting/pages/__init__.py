"""One builder for each kind of result, from its record to a `Document`."""
