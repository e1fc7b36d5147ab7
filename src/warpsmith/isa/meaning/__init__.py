"""What instructions compute, for all lanes at once.

A meaning function takes sources and modifiers by name and yields one array for each destination, in
order. Callers stop early when the rest are discarded, and run it with NumPy's float warnings off.
`p_before` names what the destination `p` holds at first.
A `WORDS` destination takes a sequence of arrays. A one-register result may have any 4-byte dtype,
or be a `uint64` whose high half is dropped.
"""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

from warpsmith.isa.kinds import Array

Results: TypeAlias = Iterator[Array | Sequence[Array]]
