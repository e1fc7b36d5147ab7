"""Changes to finished machine code.

`replace.replace_code(cubin, {name: Edit(code, Moves(origins))})` gives functions new instructions. `origins` has the
old offset of each, or `None` for a new one. Leave moved branches as they were: their targets, return addresses,
records, relocations and sizes all follow. For bare code, `addresses.follow_addresses` does the first two.

`files.read_kernels(data, arch)` reads the kernels of a cubin, or of a listing in any dialect.
"""
