"""What the posterior methods share: the mode search, label switching, whitening and the stopping rule."""
