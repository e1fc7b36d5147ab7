"""Everything that `import warpsmith as ws` offers."""


__all__ = [
    *("assemble", "disassemble", "check", "Finding", "ops", "blocks", "maths"),
    *("kernel", "Kernel", "Builder", "Built", "Ptr", "Matrix", "Shared", "Strided"),
    *("Value", "Bool", "U8", "I8", "U16", "I16", "U32", "I32", "U64", "I64"),
    *("F16", "BF16", "F16x2", "BF16x2", "F32", "F64"),
    *("R", "UR", "P", "UP", "B", "RZ", "URZ", "PT", "UPT", "Const", "Special", "Label"),
    *("Ctl", "SB0", "SB1", "SB2", "SB3", "SB4", "SB5", "mem", "reuse", "negated", "magnitude"),
    *("SM80", "SM86", "SM89", "SM90", "SM90A"),
    *("load", "emulate", "open_device", "gpu_present", "Device", "Buffer", "Plan"),
    *("Error", "InputError", "EncodingError", "AssemblyError", "CubinError", "BuildError", "HazardError"),
    *("LaunchError", "DeviceError", "KernelFault"),
]
