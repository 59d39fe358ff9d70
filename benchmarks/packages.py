"""Runs packages that were written for ONNX Runtime on it and on Fusee, and compares their results and their speeds.

The engines take turns in processes of their own, and Fusee starts with an empty cache. The only difference between the
two is the call of `fusee.replace_onnxruntime()`. The exit code is 1 if results differ.
"""

import argparse
import functools
import os
import statistics
import sysconfig
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy
from turns import take_turns

# One pass over inputs that all differ. It returns what must be equal, and numbers that must be close.
Work: TypeAlias = Callable[[], tuple[object, Any]]

TOLERANCE = 1e-3  # The largest difference, as a share of the largest number.
SENTENCES = [
    "A compiler turns source code into machine code.",
    "The cat slept.",
    "Heavy rain is expected along the coast tomorrow, with strong winds by the evening.",
    "Programs are translated into instructions that the processor can run directly.",
    "Storms are forecast.",
]


def rapidocr() -> Work:
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr import RapidOCR

    pages = []
    for lines in range(2, 6):
        page = Image.new("RGB", (1000 + 60 * lines, 80 * lines), "white")
        text = "\n".join(SENTENCES[:lines])
        ImageDraw.Draw(page).multiline_text((20, 20), text, "black", ImageFont.load_default(22 + lines), spacing=30)
        pages.append(numpy.array(page))
    engine = RapidOCR(params={"Global.log_level": "error"})

    def work() -> tuple[object, Any]:
        results = [engine(page) for page in pages]
        return [(each.txts, each.boxes.tolist()) for each in results], [s for each in results for s in each.scores]

    return work


def fastembed() -> Work:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), 384, "onnx/model.onnx")
    model = TextEmbedding(name)
    texts = [" ".join(SENTENCES[: 1 + number % 5]) + f" {number}" for number in range(96)]
    return lambda: (None, [*model.embed(texts, batch_size=16), *(next(iter(model.embed(x))) for x in texts[:16])])


def magika() -> Work:
    from magika import Magika

    detector = Magika()
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))[:40]
    files += sorted(Path(__file__).resolve().parents[1].glob("docs/*.*"))

    def work() -> tuple[object, Any]:
        results = [*detector.identify_paths(files), *map(detector.identify_path, files[:20])]
        return [str(each.output.label) for each in results], [each.score for each in results]

    return work


def _voice() -> Any:
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    return PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", name + ending) for ending in ("", ".json")))


def _speech(voice: Any) -> list[Any]:
    from piper import SynthesisConfig

    without_noise = SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)  # The engines draw other random numbers.
    return [chunk.audio_float_array for text in SENTENCES for chunk in voice.synthesize(text, without_noise)]


def piper() -> Work:
    voice = _voice()

    def work() -> tuple[object, Any]:
        sounds = _speech(voice)
        return list(map(len, sounds)), numpy.concatenate(sounds)

    return work


def silero_vad() -> Work:
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    # The first engine makes the speech for both. Piper's 22 kHz, heard at 16 kHz, is a slow and deep voice.
    speech = Path(os.environ["FUSEE_CACHE_DIR"], "speech.npy")
    if not speech.exists():
        numpy.save(speech, numpy.concatenate([numpy.pad(each, 8000) for each in _speech(_voice())]))
    sound = torch.from_numpy(numpy.load(speech))
    model = load_silero_vad(onnx=True)
    return lambda: (get_speech_timestamps(sound, model), model.audio_forward(sound, 16000).numpy())


PACKAGES = {build.__name__: build for build in (rapidocr, fastembed, magika, silero_vad, piper)}


def build_timed(package: str, on_fusee: bool) -> Callable[[], tuple[float, Any]]:
    warnings.simplefilter("ignore")
    if on_fusee:
        import fusee

        fusee.replace_onnxruntime()
    work = PACKAGES[package]()

    def measure() -> tuple[float, Any]:
        start = time.perf_counter()
        result = work()
        return time.perf_counter() - start, result

    return measure


def compare(package: str, rounds: int) -> bool:
    passes = take_turns([functools.partial(build_timed, package, on_fusee) for on_fusee in (False, True)], rounds + 1)
    (labels, numbers), (our_labels, our_numbers) = (each[-1][1] for each in passes)
    error = (
        numpy.abs(numpy.subtract(our_numbers, numbers)).max() / numpy.abs(numbers).max() if labels == our_labels else 1
    )
    first, our_first = (each[0][0] for each in passes)
    later, our_later = (statistics.median(seconds for seconds, _ in each[1:]) for each in passes)
    ratio = statistics.median(a[0] / b[0] for a, b in list(zip(*passes, strict=True))[1:])
    print(f"| {package} | {later:.3f} | {our_later:.3f} | {ratio:.2f} | {first:.2f}, {our_first:.2f} | {error:.0e} |")
    return bool(error <= TOLERANCE)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packages", nargs="*", default=list(PACKAGES), help=f"some of {', '.join(PACKAGES)}")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    print("| package | ONNX Runtime, s | Fusee, s | speed-up | first pass of each, s | difference |", flush=True)
    with tempfile.TemporaryDirectory() as os.environ["FUSEE_CACHE_DIR"]:
        verdicts = [compare(package, arguments.rounds) for package in arguments.packages]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    raise SystemExit(main())
