"""Which attention kernel is fastest for your shapes on your GPU, and is it right?"""

__version__ = "0.1.0"
