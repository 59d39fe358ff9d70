"""Times models of the standard suite with symbolic sizes against the same with fixed ones."""

import argparse

import torch
from paired import compile_and_call, time_in_turns

from fusee._tools import suite


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--seconds", type=float, default=5)
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    for name in arguments.models:
        torch.compiler.reset()
        model, example = getattr(suite, name)()
        x = example if len(example) > 1 else torch.cat([example] * 2)  # Dynamo fixes a size of 1.
        varying = x.clone()
        torch._dynamo.mark_dynamic(varying, [0] if x.is_floating_point() else [0, 1])
        # The options differ in form, so that the second compile does not serve the first one's calls.
        fixed = compile_and_call(model.eval(), [x], {})
        symbolic = compile_and_call(model, [varying], {"freeze": False})
        torch.testing.assert_close(symbolic.result, fixed.result, rtol=1e-3, atol=1e-3)
        time_in_turns([fixed, symbolic], arguments.seconds)
        ratio, error = symbolic.speedup_over(fixed)
        print(f"{name:<15}{fixed.milliseconds:8.1f} ms fixed; symbolic at {ratio:.2f} ± {error:.2f} of that speed")


if __name__ == "__main__":
    main()
