"""Is a kernel right? This package needs neither a clock nor a worker; `checks.py` is the way in."""
