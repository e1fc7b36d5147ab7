"""Write NVIDIA machine code in Python, check it, and run it with or without a GPU."""

__version__ = "0.1.0"
