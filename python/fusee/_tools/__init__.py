"""The programs that need Python, each run with `python -m`. Only they import this package.

The `fusee` command starts `bench` (for `fusee bench run`), `count` (for `fusee gate run`) and `inspect_model` (for
`fusee kernels`, `fusions` and `report`). `make demo` starts `demo`. To see how one gets its model, start at `command`.
"""
