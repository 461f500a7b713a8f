"""EM with a hand-written step. The Pyro methods never import this package, so they check it independently."""
