"""Recording the attention calls that a program makes. `session.py` is the way in."""
