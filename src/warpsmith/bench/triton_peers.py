"""Triton's versions of our benchmarks. Import this only where Triton is installed."""

# mypy: allow-untyped-defs, allow-untyped-decorators, allow-incomplete-defs
import triton
import triton.language as tl


@triton.jit
def add(out, x, y, n, salt: tl.constexpr):
    """A new `salt` defeats Triton's caches."""
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out + at, tl.load(x + at, at < n) + tl.load(y + at, at < n), at < n)
