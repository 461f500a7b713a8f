"""Run a study's tasks in local processes or on a Dask cluster."""
