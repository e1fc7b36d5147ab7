"""Listings in colour, for a terminal or a notebook."""

import html
import re
from collections.abc import Callable
from typing import Any

_PARTS = re.compile(
    r"(?P<comment>//.*|/\*.*?\*/|^\.elf .*)"
    r"|(?P<control>\[[-R:]*B[-0-5]{6}:[^\]]*\])"
    r"|(?P<directive>^\.\w+:?)"
    r"|(?P<register>\b(?:U?R(?:\d+|Z)|U?P[0-6T]|S?B\d+|SR_\w+(?:\.[XYZ])?)\b)"
    r"|(?P<opcode>(?<![\w.])[A-Z][A-Z0-9_]+(?:\.\w+)*)",
    re.MULTILINE,
)
_STYLES = {  # a terminal's code, and CSS that suits both light and dark pages
    "comment": (2, "opacity:.6"),
    "control": (33, "color:#b07d00"),
    "directive": (35, "color:#b24fc2"),
    "register": (36, "color:#1b8fa6"),
    "opcode": (1, "font-weight:bold"),
}
_TERMINAL_CODE = re.compile(r"\x1b\[[\d;]*m")


class Sass(str):
    """A listing: plain text, which a notebook, IPython and Rich show in colour."""

    __slots__ = ()

    def coloured(self) -> str:
        """With a terminal's codes, which the assembler ignores."""
        return _styled(self, lambda kind, text: f"\x1b[{_STYLES[kind][0]}m{text}\x1b[0m")

    def _repr_html_(self) -> str:
        text = html.escape(self, quote=False)
        body = _styled(text, lambda kind, text: f'<span style="{_STYLES[kind][1]}">{text}</span>')
        return f'<pre style="white-space:pre;overflow:auto;max-height:40em">{body}</pre>'

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        printer.text(self.coloured())

    def __rich__(self) -> Any:
        from rich.text import Text

        return Text.from_ansi(self.coloured(), no_wrap=True)


def plain_text(text: str) -> str:
    """Without a byte-order mark or a terminal's colours, and with one kind of line end."""
    return _TERMINAL_CODE.sub("", text).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _styled(text: str, style: Callable[[str, str], str]) -> str:
    return _PARTS.sub(lambda found: style(str(found.lastgroup), found[0]), text)
