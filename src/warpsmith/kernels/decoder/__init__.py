"""The small kernels around a transformer's products and attention. Each file has a kernel and its plain reference."""
