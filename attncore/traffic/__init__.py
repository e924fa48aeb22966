"""A server's traffic, and the steps that stand for it and for other uses of a model."""
