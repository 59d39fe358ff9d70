"""The eligible node tests of the onnx package that Fusee does not pass, each with its reason."""

from typing import NamedTuple


class Expected(NamedTuple):
    outcome: str
    cause: str  # A part of the message.
    reason: str


def _each(prefix, suffixes, expected):
    return {f"test_{prefix}{suffix}": expected for suffix in suffixes}


def _lacks(op, reason):
    return Expected("refused", f"Fusee does not support: {op}", reason)


EXCEPTIONS = {
    **_each(
        "dft_inverse",
        ["", "_opset19"],
        Expected(
            "wrong",
            "Mismatched elements: 10 / 200",
            "Ten results are exactly 0, where the test expects the rounding error of NumPy's float32 FFT.",
        ),
    ),
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": Expected(
        "refused", "count_include_pad", "The specification leaves the divisor open, and implementations differ."
    ),
    **_each(
        "dequantizepacked_",
        ["q4_0", "q5_1", "iq4_nl_float16", "mxfp4", "empty"],
        _lacks("DequantizePacked", "The importer has no entry for ggml's block formats."),
    ),
    **_each(
        "image_decoder_decode_",
        ["jpeg_rgb", "jpeg_grayscale", "jpeg_bgr", "jpeg2k_rgb", "bmp_rgb", "png_rgb", "tiff_rgb", "webp_rgb",
         "pnm_rgb"],
        _lacks("ImageDecoder", "It needs image codecs, which are no tensor arithmetic."),
    ),
}  # fmt: skip
