"""Convert each kind of source to a `Table`."""
