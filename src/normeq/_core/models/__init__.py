"""One module for each kind of model, which puts the earlier folders together."""
