"""Kernels generated from the table, and what a real card answered to them."""
