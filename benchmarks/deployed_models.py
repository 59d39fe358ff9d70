"""Measures detectors, a voice and networks in 8 bits beside ONNX Runtime and OpenVINO, on crops of photos."""

import argparse
import functools
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy
import onnxruntime
import torch
import torchvision
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from paired import called, time_in_turns
from PIL import Image
from torchvision.models import detection

import fusee

CALLS = 20
RANDOM = numpy.random.default_rng(0)
SEEDED = {"weights": None, "weights_backbone": None}
DETECTORS: dict[str, Callable[[], torch.nn.Module]] = {
    # The threshold leaves a seeded network some boxes, but not always as many.
    "faster_rcnn": lambda: detection.fasterrcnn_mobilenet_v3_large_320_fpn(**SEEDED, box_score_thresh=0.0105),
    "ssdlite": lambda: detection.ssdlite320_mobilenet_v3_large(**SEEDED),
    "mask_rcnn": lambda: detection.maskrcnn_resnet50_fpn(
        **SEEDED, min_size=320, max_size=480, rpn_post_nms_top_n_test=100, box_detections_per_img=20
    ),
}
SIZED = [f"{name}{suffix}" for name in (*DETECTORS, "detr", "kokoro") for suffix in ("", "_8bit")]
QUANTIZED = [f"{name}_{form}" for name in ("resnet50", "mobilenet_v2") for form in ("qdq", "qoperator")]


def crop(photos: Sequence[Image.Image], height: int, width: int) -> numpy.ndarray:
    photo = photos[RANDOM.integers(len(photos))]
    margins = RANDOM.uniform(0, 0.3, 4) * (*photo.size, *photo.size)
    box = (*margins[:2], *(photo.size - margins[2:]))
    return numpy.asarray(photo.resize((width, height), box=box), "float32").transpose(2, 0, 1).copy() / 255


def normalised_crop(photos: Sequence[Image.Image], height: int = 224, width: int = 224) -> numpy.ndarray:
    return (crop(photos, height, width)[None] - 0.45) / 0.225


def export(model: torch.nn.Module, x: Any, path: Path, varying: Sequence[int] = ()) -> None:
    axes = {"image": dict(zip(varying, ("height", "width"), strict=False))}
    torch.onnx.export(
        model.eval(), (x,), path, opset_version=17, dynamo=False, input_names=["image"], dynamic_axes=axes
    )


def sized_file(name: str, folder: Path) -> Path:
    path = folder / f"{name}.onnx"
    if name.startswith("kokoro"):
        file = "model_quantized" if name.endswith("8bit") else "model"
        return Path(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", f"onnx/{file}.onnx"))
    if path.exists():
        return path
    torch.manual_seed(0)
    if name.endswith("8bit"):
        plain = sized_file(name.removesuffix("_8bit"), folder)
        quantization.quantize_dynamic(plain, path, weight_type=quantization.QuantType.QUInt8)
    elif name == "detr":
        from transformers import DetrForObjectDetection

        model = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
        model.register_forward_hook(lambda _module, _inputs, outputs: (outputs.logits, outputs.pred_boxes))
        export(model, torch.rand(1, 3, 320, 400), path, (2, 3))
    else:
        export(DETECTORS[name](), [torch.rand(3, 300, 400)], path, (1, 2))
    return path


def sized_inputs(name: str, photos: Sequence[Image.Image]) -> list[numpy.ndarray]:
    if name.startswith("kokoro"):
        phonemes = [0, *RANDOM.integers(20, 150, RANDOM.integers(5, 25)), 0]
        return [numpy.int64([phonemes]), RANDOM.standard_normal((1, 256), "float32") * 0.01, numpy.float32([1])]
    return [(normalised_crop if name.startswith("detr") else crop)(photos, *RANDOM.integers(240, 420, 2))]


def session_of(path: Path, threads: int, *, optimises: bool = True) -> Callable[..., Any]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if not optimises:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    names = [port.name for port in session.get_inputs()]
    return lambda *inputs: session.run(None, dict(zip(names, inputs, strict=True)))


def spectrum(sound: numpy.ndarray) -> numpy.ndarray:
    frames = numpy.lib.stride_tricks.sliding_window_view(sound.ravel(), 1024)[::256]
    return abs(numpy.fft.rfft(frames * numpy.hanning(1024)))


def difference(name: str, actual: Sequence[numpy.ndarray], expected: Sequence[numpy.ndarray]) -> float:
    """Rounding reorders boxes whose scores tie, and shifts a voice's phase. So for a detector this is the share of the
    boxes that have no match, and for a voice the relative distance between spectra, or 1 if the lengths differ."""
    if name.removesuffix("_8bit") in DETECTORS:
        matched = (abs(actual[0][:, None] - expected[0]).max(-1) < 0.01).any(1).sum() if len(expected[0]) else 0
        return float(1 - matched / max(len(actual[0]), len(expected[0]))) if len(actual[0]) + len(expected[0]) else 0.0
    if actual[0].shape != expected[0].shape:
        return 1.0
    ours, theirs = (spectrum(each[0]) if name.startswith("kokoro") else each[0] for each in (actual, expected))
    return float(numpy.linalg.norm(ours - theirs) / numpy.linalg.norm(theirs))


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6


def timed(function: Callable[..., Any], inputs: Sequence[numpy.ndarray]) -> tuple[Any, float]:
    start = time.perf_counter()
    return function(*inputs), time.perf_counter() - start


def sized(name: str, folder: Path, photos: Sequence[Image.Image], threads: int) -> str:
    path, calls = sized_file(name, folder), [sized_inputs(name, photos) for _ in range(CALLS)]
    before = fusee.reports()
    start = time.perf_counter()
    model = fusee.load(path, threads=threads)
    model(*calls[0])
    first = time.perf_counter() - start
    for inputs in calls:
        model(*inputs)
    compiles = sum(report not in before for report in fusee.reports())
    memory = resident_megabytes()
    for inputs in calls:
        model(*inputs)
    growth = resident_megabytes() - memory

    peer, plain = session_of(path, threads), session_of(path, threads, optimises=False)
    peer(*calls[0])
    ratios, differences = [], []
    for inputs in calls:
        (actual, seconds), (optimised, peer_seconds) = timed(model, inputs), timed(peer, inputs)
        expected = plain(*inputs)
        ratios.append(peer_seconds / seconds)
        nudged = plain(
            *(numpy.nextafter(x, 9, dtype=x.dtype) if x.ndim > 1 and x.dtype.kind == "f" else x for x in inputs)
        )
        differences.append([difference(name, each, expected) for each in (actual, optimised, nudged)])

    with tempfile.NamedTemporaryFile(suffix=".fusee") as file:
        shapes = [
            f"--shape={port.name}={'x'.join(map(str, x.shape))}" for port, x in zip(model.inputs, calls[0], strict=True)
        ]
        command = [Path(sys.executable).with_name("fusee"), "compile", path, "-o", file.name, "--effort=none", *shapes]
        subprocess.run(command, check=True, capture_output=True)
        shipped = fusee.load(file.name, threads=threads)
    ships = all(all(map(numpy.array_equal, shipped(*inputs), model(*inputs))) for inputs in calls[1:4])
    means = " | ".join(f"{mean:.2g}" for mean in numpy.mean(differences, axis=0))
    return f"{first:.1f} | {compiles} | {growth:.0f} | {statistics.median(ratios):.2f} | {means} | {ships}"


def quantized_file(name: str, folder: Path, photos: Sequence[Image.Image]) -> Path:
    path = folder / f"{name}.onnx"
    if path.exists():
        return path
    if name.startswith("resnet50"):
        import timm

        model = timm.create_model("resnet50.a1_in1k", pretrained=True)
    else:
        torch.manual_seed(0)
        model = torchvision.models.mobilenet_v2(norm_layer=functools.partial(torch.nn.BatchNorm2d, momentum=1.0))
        # Without the statistics of real inputs, a seeded network's activations vanish.
        model(torch.cat([torch.from_numpy(normalised_crop(photos)) for _ in range(16)]))
    export(model, torch.rand(1, 3, 224, 224), plain := folder / "plain.onnx")

    class Samples(quantization.CalibrationDataReader):
        remaining = iter([{"image": normalised_crop(photos)} for _ in range(8)])

        def get_next(self) -> Any:
            return next(self.remaining, None)

    # Each format gets the activations that ONNX Runtime's documentation recommends for it.
    if name.endswith("qdq"):
        form, activations = quantization.QuantFormat.QDQ, quantization.QuantType.QInt8
    else:
        form, activations = quantization.QuantFormat.QOperator, quantization.QuantType.QUInt8
    quantization.quantize_static(plain, path, Samples(), form, per_channel=True, activation_type=activations)
    return path


def quantized(name: str, folder: Path, photos: Sequence[Image.Image], threads: int) -> str:
    import openvino

    path = quantized_file(name, folder, photos)
    engines = [fusee.load(path, threads=threads), session_of(path, threads)]
    try:
        settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
        engines.append(openvino.Core().compile_model(path, "CPU", settings))
    except RuntimeError:
        print(f"OpenVINO cannot read {name}.", file=sys.stderr)
    images = [normalised_crop(photos) for _ in range(100)]
    classes = [numpy.array([engine(x)[0].argmax() for x in images]) for engine in engines]
    ways = [called(engine, images[:1]) for engine in engines]
    time_in_turns(ways, 3)
    speeds = [f"{ways[0].speedup_over(way)[0]:.2f}" for way in ways[1:]]
    agreements = [str((each == classes[1]).sum()) for each in classes[::2]]
    return " | ".join([f"{ways[0].milliseconds:.3g}", *[*speeds, "-"][:2], *[*agreements, "-"][:2]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["sized", "quantized"])
    parser.add_argument("photos", type=Path, nargs="?", help="a folder of a few (default: four of scikit-image's)")
    parser.add_argument("--models", type=Path, default=Path("build/models"), help="keeps the exported files")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--only", nargs="+", metavar="MODEL", choices=[*SIZED, *QUANTIZED])
    arguments = parser.parse_args()
    if arguments.photos:
        photos = [Image.open(file).convert("RGB") for file in sorted(arguments.photos.iterdir())]
    else:
        from skimage import data

        photos = [Image.fromarray(load()) for load in (data.astronaut, data.chelsea, data.coffee, data.rocket)]
    arguments.models.mkdir(parents=True, exist_ok=True)
    if arguments.table == "sized":
        measure, names = sized, SIZED
        print("| model | first call, s | compiles | growth, MB | speed | difference | optimised | nudged | ships |")
    else:
        measure, names = quantized, QUANTIZED
        print("| model | ms | over ONNX Runtime | over OpenVINO | ONNX Runtime's class, of 100 | OpenVINO has it |")
    with torch.no_grad():
        for name in arguments.only or names:
            print(f"| {name} | {measure(name, arguments.models, photos, arguments.threads)} |", flush=True)


if __name__ == "__main__":
    main()
