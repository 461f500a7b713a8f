"""Simulation studies: a design becomes a plan, whose tasks are run, checkpointed and summarized."""
