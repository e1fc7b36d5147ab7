"""Measurements, each beside its peers in the same run."""

from warpsmith.bench.suite import machine, run_benchmarks

__all__ = ["machine", "run_benchmarks"]
