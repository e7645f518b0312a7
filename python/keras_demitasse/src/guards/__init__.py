"""Guards: the Python state that a trace has read. Its program is valid while they all hold.

`events` reports the instructions that user code executes during a trace. `bytecode` says which
`expressions` each one reads, and `lookup` resolves them without running user code. `read_set`
collects a `guard` for each read, and `guard_set` checks them before each call.
"""
