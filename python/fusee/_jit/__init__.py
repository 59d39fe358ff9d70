"""`fusee.jit`: runs a function's Python once for each signature, and replays its tensor ops as native code.

Start at `jitted`, which has both paths. While the ops are recorded, `bytecode` follows the Python around them, to learn
what state it reads (`accesses`, `calls`) and whether it has an effect that a replay would lose (`effects`). `edits` and
`counters` find what it does to its arguments. `programs` compiles the recording, and `variant` replays it. `hand_over`
runs any other call in eager or under torch.compile.
"""

from fusee import _torch  # noqa: F401 (On too old a torch, its clear error must come before any other.)
