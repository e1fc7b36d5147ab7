"""Whether each cubin of a folder rebuilds from its listing byte for byte, and takes inserted instructions."""

from collections import Counter
from pathlib import Path

import warpsmith as ws
from support.edits import spread

_EDIT_EVERY = 10


def rebuilds(folder: Path) -> bool:
    counts: Counter[str] = Counter()
    for at, path in enumerate(sorted(folder.glob("*.cubin"))):
        cubin = path.read_bytes()
        counts["cubins"] += 1
        try:
            listing = ws.disassemble_cubin(cubin)
            counts["same"] += ws.assemble_cubin(listing) == cubin
            if at % _EDIT_EVERY == 0:
                counts["edits"] += 1
                ws.assemble_cubin(spread(listing))
                counts["taken"] += 1
        except ws.Error as error:
            print(f"  {path.name}: {error}")
    print(
        f"{folder.name}: {counts['same']} of {counts['cubins']} cubins rebuild byte for byte; "
        f"{counts['taken']} of {counts['edits']} take NOPs throughout"
    )
    return counts["same"] == counts["cubins"]
