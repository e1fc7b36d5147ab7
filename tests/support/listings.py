"""The specification's listings, which are for sm_86."""

from pathlib import Path

import pytest

_FOLDER = Path(__file__).parents[3] / "shared" / "spec" / "listings"


def listing_text(name):
    path = _FOLDER / f"{name}.sass"
    if not path.exists():
        pytest.skip("the specification's listings are not beside this checkout")
    return path.read_text()
