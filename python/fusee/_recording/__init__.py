"""Records the tensor ops of one real run, for the back end and for `fusee.jit`. It compiles nothing.

Start at `tape`, the list of recorded ops. `recorder` writes it, `reads` adds the places where Python reads a tensor's
values, and `tape_graph` turns it into a graph of ATen ops. `wrappers` and `whole_ops` serve quantised models.
"""
