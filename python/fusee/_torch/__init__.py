"""What Fusee knows of PyTorch beyond its public interface. A new release of torch is mended here.

Start at `internals`, which has every private function and class that Fusee uses, under a name that says what it does.
`tables` lists by name those that Fusee only recognises or times. Importing the package refuses too old a torch.
"""

import torch

OLDEST_RELEASE = (2, 11)
RELEASE = tuple(map(int, torch.__version__.split(".")[:2]))

if RELEASE < OLDEST_RELEASE:
    _oldest = ".".join(map(str, OLDEST_RELEASE))
    raise ImportError(f"Fusee needs torch {_oldest} or newer, but this is torch {torch.__version__}")
