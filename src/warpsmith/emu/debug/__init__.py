"""Tools for `ws.emulate(watch=[...])`, which show what a kernel does."""

from warpsmith.emu.debug.breakpoints import Breakpoint, Stop
from warpsmith.emu.debug.profile import Counts, Profile
from warpsmith.emu.debug.trace import Trace

__all__ = ["Breakpoint", "Counts", "Profile", "Stop", "Trace"]
