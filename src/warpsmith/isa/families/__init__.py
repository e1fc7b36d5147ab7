"""The table: a file per family, an entry per opcode."""
