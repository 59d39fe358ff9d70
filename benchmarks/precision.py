"""Times models in narrow types: bert_base in bfloat16, and the pretrained all-MiniLM-L6-v2 quantised to 8 bits."""

import argparse
import copy

import numpy
import torch
from paired import called, relative_error, time_in_turns

import fusee
from fusee._tools import suite


@torch.no_grad()
def bfloat16(seconds: float) -> None:
    model, x = suite.bert_base()
    narrow = copy.deepcopy(model.eval()).bfloat16()
    ways = {
        "Fusee, float32": called(fusee.jit(model, freeze=True, fallback="error"), [x]),
        "Fusee, bfloat16": called(fusee.jit(narrow, freeze=True, fallback="error"), [x]),
    }
    with torch._inductor.config.patch(freezing=True):
        ways["Inductor, bfloat16"] = called(torch.compile(narrow), [x])
    time_in_turns(list(ways.values()), seconds)
    print("| engine | ms | error against float32 |\n|---|--:|--:|")
    for name, way in ways.items():
        print(f"| {name} | {way.milliseconds:.1f} | {relative_error(way.result.float(), model(x)):.0e} |")


def quantised(seconds: float) -> None:
    import onnxruntime
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Otherwise its idle threads would spin through Fusee's turns.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options)
    print("| tokens | ONNX Runtime, ms | Fusee, ms | speed-up |\n|---|--:|--:|--:|")
    for shape in ((8, 64), (1, 128), (1, 16)):
        ids = numpy.random.default_rng(0).integers(1000, 9000, shape)
        feed = {"input_ids": ids, "attention_mask": numpy.ones_like(ids), "token_type_ids": numpy.zeros_like(ids)}
        ours, theirs = called(fusee.load(path), list(feed.values())), called(session.run, [None, feed])
        time_in_turns([ours, theirs], seconds)
        ratio, spread = ours.speedup_over(theirs)
        times = f"{theirs.milliseconds:.3g} | {ours.milliseconds:.3g}"
        print(f"| {shape[0]} x {shape[1]} | {times} | {ratio:.2f} ± {spread:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["bfloat16", "quantised"])
    parser.add_argument("--seconds", type=float, default=4, help="to time each comparison for")
    arguments = parser.parse_args()
    (bfloat16 if arguments.table == "bfloat16" else quantised)(arguments.seconds)


if __name__ == "__main__":
    main()
