"""The Correctness page."""
