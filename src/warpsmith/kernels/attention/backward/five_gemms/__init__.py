"""The backward pass in five GEMMs, for Hopper. Tasks of keys also make dq, and add it up in a fixed order.

`schedule` has that order, `shares` the way from dS to the sums of dq, `walks` the order within a step, and `kernel` the
roles that work on them.
"""

from warpsmith.kernels.attention.backward.five_gemms.kernel import DEFAULT_TUNINGS, Tuning, enqueue_five_gemms
from warpsmith.kernels.attention.backward.five_gemms.schedule import pays

__all__ = ["DEFAULT_TUNINGS", "Tuning", "enqueue_five_gemms", "pays"]
