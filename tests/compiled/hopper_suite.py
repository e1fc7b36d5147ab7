"""Every case that needs sm_90a, and how they are compiled."""

import functools

from compiled import bulk_copies, case, clusters, hopper_case, products
from support.vendor import nvcc

CASES = {
    each.name: each
    for module in (products, bulk_copies, clusters)
    for cases in vars(module).values()
    if isinstance(cases, list)
    for each in cases
}


@functools.cache
def cubin():
    return nvcc("\n".join([case.HEADER, hopper_case.HEADER, *(each.source for each in CASES.values())]), "sm_90a", "-w")
