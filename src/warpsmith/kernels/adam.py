"""Adam, with a learning rate that falls in a straight line to zero.

With t = steps taken + 1, m = 0.9 m + 0.1 g and v = 0.99 v + 0.01 g**2:

    w -= rate * (1 - (t - 1) / steps) * (m / (1 - 0.9**t)) / (sqrt(v / (1 - 0.99**t)) + 1e-8)
"""

import math

from warpsmith.build import F32, U32, Builder, Ptr, kernel, maths

BETA1, BETA2, EPSILON = 0.9, 0.99, 1e-8
THREADS = 256
ELEMENTS_PER_BLOCK = 4 * THREADS


@kernel(threads=THREADS)
def adam_step(
    k: Builder,
    weights: Ptr[F32],
    means: Ptr[F32],
    variances: Ptr[F32],
    gradient: Ptr[F32],
    step: Ptr[U32],
    count: U32,
    steps: U32,
    rate: F32,
) -> None:
    """Updates `count` weights, a multiple of four. `step` holds how many steps have been taken."""
    first = (k.block_id.x * THREADS + k.thread_id.x) * 4
    k.exit_if(first >= count)
    old = [k.load_vec(array + first, 4) for array in (weights, means, variances, gradient)]
    taken = k.load(step)
    mean_bias, variance_bias = (
        1.0 - maths.exp2_approx((taken + 1).to(F32) * math.log2(beta)) for beta in (BETA1, BETA2)
    )
    size = rate * (steps - taken).to(F32) * maths.reciprocal_approx(steps.to(F32) * mean_bias)
    correction = maths.rsqrt_approx(variance_bias)
    new = []
    for w, m, v, g in zip(*old, strict=True):
        m, v = k.fma(g - m, 1 - BETA1, m), k.fma(k.fma(g, g, -v), 1 - BETA2, v)
        spread = k.fma(maths.sqrt_approx(v), correction, EPSILON)
        new.append((k.fma(-size * m, maths.reciprocal_approx(spread), w), m, v))
    for array, values in zip((weights, means, variances), zip(*new, strict=True), strict=True):
        k.store_vec(array + first, values)
