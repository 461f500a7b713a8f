"""Each module yields rows of the table. `is_quick` selects small inputs."""
