"""The library's kernels: a file or folder for each, with its contract and a plain reference."""
