"""Operations on arrays. They run where the arrays are, and return the kind of array that they were given."""

from warpsmith.ops.cross_entropy import cross_entropy

__all__ = ["cross_entropy"]
