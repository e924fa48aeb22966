"""Which attention kernel is fastest for your shapes on your GPU, and is it right?"""

from attncore.api import advise, capture, check, load, run

__all__ = ["advise", "capture", "check", "load", "run"]
__version__ = "0.1.0"
