"""Small kernels that nvcc and Triton compile, with what NumPy and an H100 say they compute."""
