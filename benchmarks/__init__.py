"""The workbench timed against its peers. Run `python -m benchmarks --help` from the top of the checkout."""
