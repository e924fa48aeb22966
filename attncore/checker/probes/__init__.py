"""Inputs that are built so that the right result is known on every row, without a reference.

Random inputs hide one key among thousands, and never make a running maximum jump. Each probe
shows one kind of fault that they hide.
"""
