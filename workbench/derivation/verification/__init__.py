"""`workbench check`: compare a hand-derived update with the reference EM step, and locate its mistakes."""
