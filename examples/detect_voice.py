"""Finds speech in a stream of audio with Silero VAD, and checks each frame against ONNX Runtime.

Needs onnxruntime, and the model from its makers' package: pip install --no-deps silero-vad
"""

import argparse
import wave
from collections.abc import Iterator
from importlib import metadata

import numpy
import onnxruntime

import fusee

RATE = 16000
FRAME = 512  # New samples in each call.
CONTEXT = 64  # Samples of the frame before, which the model also reads.
TOLERANCE = 1e-4


def frames_of(samples: numpy.ndarray) -> Iterator[numpy.ndarray]:
    padded = numpy.pad(samples, (CONTEXT, -len(samples) % FRAME)).astype("float32")
    for start in range(0, len(samples), FRAME):
        yield padded[None, start : start + CONTEXT + FRAME]


def with_fusee(path: str, samples: numpy.ndarray) -> Iterator[float]:
    """The probability of speech in each frame. The session carries the LSTM's state, which starts as zeros."""
    session = fusee.load(path).session(carry={"state": "stateN"})
    for frame in frames_of(samples):
        (probability,) = session(input=frame, sr=RATE)
        yield probability.item()


def with_onnxruntime(path: str, samples: numpy.ndarray) -> Iterator[float]:
    session = onnxruntime.InferenceSession(path)
    state = numpy.zeros((2, 1, 128), "float32")
    for frame in frames_of(samples):
        probability, state = session.run(None, {"input": frame, "state": state, "sr": numpy.array(RATE)})
        yield probability.item()


def detect(path: str, samples: numpy.ndarray) -> None:
    speaking = False
    for i, (ours, theirs) in enumerate(zip(with_fusee(path, samples), with_onnxruntime(path, samples), strict=True)):
        if not abs(ours - theirs) <= TOLERANCE:
            raise SystemExit(f"frame {i} gives {ours}, and with ONNX Runtime {theirs}")
        # With two thresholds, a probability that wavers does not cut the speech into pieces.
        if speaking != (ours > (0.35 if speaking else 0.5)):
            speaking = not speaking
            print(f"{i * FRAME / RATE:6.2f} s: speech {'starts' if speaking else 'ends'}", flush=True)


def read_wav(path: str) -> numpy.ndarray:
    with wave.open(path) as file:
        if (file.getframerate(), file.getnchannels(), file.getsampwidth()) != (RATE, 1, 2):
            raise SystemExit(f"{path} must have one channel of 16-bit samples at {RATE} Hz")
        return numpy.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768


def synthetic_vowel() -> numpy.ndarray:
    """Half a second of "ah" between silences: the harmonics of a falling pitch, shaped by three resonances."""
    harmonics = numpy.arange(1, 30)[:, None] * numpy.linspace(150, 100, RATE // 2)
    gains = sum(1 / (1 + ((harmonics - resonance) / 80) ** 2) for resonance in (730, 1090, 2440))
    sound = (gains / harmonics * numpy.sin(2 * numpy.pi * harmonics.cumsum(1) / RATE)).sum(0)
    return numpy.pad(sound / abs(sound).max() * numpy.hanning(len(sound)) / 2, RATE)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("audio", nargs="?", help="a 16 kHz mono WAV file (default: a synthetic vowel)")
    audio = parser.parse_args().audio
    model = metadata.distribution("silero-vad").locate_file("silero_vad/data/silero_vad.onnx")
    detect(str(model), read_wav(audio) if audio else synthetic_vowel())
