"""Every error that Warpsmith raises on purpose."""


class Error(Exception):
    """The base of all Warpsmith errors."""


class InputError(Error):
    """A file, option or name that the user gave cannot be used."""


class EncodingError(Error):
    """An opcode, modifier, operand or control code has no encoding on the target."""


class AssemblyError(Error):
    """A line of SASS text cannot be assembled."""

    def __init__(self, message: str, line: int) -> None:
        super().__init__(f"line {line}: {message}")
        self.line = line


class CubinError(Error):
    """A cubin is malformed, or a kernel does not fit in one."""


class BuildError(Error):
    """A Python kernel cannot be turned into machine code."""


class LaunchError(Error):
    """A launch breaks the kernel's contract, so it was not sent to the device."""


class DeviceError(Error):
    """The GPU or its driver cannot do what was asked."""


class KernelFault(Error):
    """A running kernel did something illegal."""
