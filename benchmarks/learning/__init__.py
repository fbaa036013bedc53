"""Whether a model does better on unseen tasks once it has learned, and whether a colleague's agent does."""
