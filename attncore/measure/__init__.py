"""How a case is checked and timed. Imports torch, so only the worker imports it."""
