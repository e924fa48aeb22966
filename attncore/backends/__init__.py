"""Who computes it. `table` and `choice` are torch-free; the rest is imported by the worker."""
