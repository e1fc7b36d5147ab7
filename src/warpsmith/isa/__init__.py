"""The instruction set: operands, the control word, and one table entry per opcode."""
