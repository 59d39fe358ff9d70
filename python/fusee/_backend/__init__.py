"""The back end of torch.compile, and the steps from a graph of ATen ops to native code, which `fusee.jit` shares.

Start at `entry_point`, which Dynamo calls. It gets an ATen graph from a real run (`by_recording`) or from AOTAutograd
(`by_tracing`). `pipeline` then splits that graph between PyTorch and native regions (`partition`), imports each region
into the C++ compiler (`region`), and joins the parts into one function (`assemble`).
"""

from fusee import _torch  # noqa: F401 (On too old a torch, its clear error must come before any other.)
