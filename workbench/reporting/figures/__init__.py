"""Functions that draw figures. Only `backend` imports Matplotlib at module level, since that import is slow."""
