"""How fast is a kernel? `flow.py` has the whole course of one case."""
