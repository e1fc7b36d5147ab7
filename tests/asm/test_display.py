import html
import re

from rich.console import Console

import warpsmith as ws
from support.edits import triangle
from warpsmith.bench.building import vector_add


def test_a_coloured_listing_assembles_to_the_same_bytes():
    cubin = triangle(ws.SM90)
    coloured = ws.disassemble_cubin(cubin).coloured()
    assert "\x1b[1mS2R\x1b[0m \x1b[36mR0\x1b[0m, \x1b[36mSR_TID.X\x1b[0m" in coloured
    assert ws.assemble_cubin(coloured) == cubin


def test_a_notebook_and_rich_show_the_same_text():
    built, console = vector_add().build("sm_90"), Console(width=300)
    page = built._repr_html_()
    assert "tail &lt; n" in page
    assert html.unescape(re.sub("<[^>]*>", "", page)) == built.listing()
    with console.capture() as shown:
        console.print(built.listing())
    assert shown.get().split() == built.listing().split()
