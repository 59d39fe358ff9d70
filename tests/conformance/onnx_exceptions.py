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
        "bitcast_",
        ["float32_to_int32", "int32_to_float32", "float64_to_int64", "int64_to_float64", "2d_float32_to_int32",
         "scalar_float32_to_int32"],
        Expected("refused", "only between integer types", "No node of the graph reads or writes a float's bits."),
    ),
    **_each(
        "",
        ["basic_deform_conv_with_padding", "basic_deform_conv_without_padding", "deform_conv_with_mask_bias",
         "deform_conv_with_multiple_offset_groups"],
        _lacks("DeformConv", "The importer has no entry for it."),
    ),
    **_each(
        "dequantizepacked_",
        ["q4_0", "q5_1", "iq4_nl_float16", "mxfp4", "empty"],
        _lacks("DequantizePacked", "Its blocks hold floats as bytes, which no node of the graph can read."),
    ),
    **_each(
        "flexattention",
        ["", "_scaled", "_gqa", "_diff_head_sizes", "_score_mod", "_prob_mod", "_fp16", "_double", "_causal_mask",
         "_soft_cap", "_relative_positional"],
        _lacks("ai.onnx.preview.FlexAttention", "Fusee does not read the preview domain, whose ops may still change."),
    ),
    **_each(
        "image_decoder_decode_",
        ["jpeg_rgb", "jpeg_grayscale", "jpeg_bgr", "jpeg2k_rgb", "bmp_rgb", "png_rgb", "tiff_rgb", "webp_rgb",
         "pnm_rgb"],
        _lacks("ImageDecoder", "It needs image codecs, which are no tensor arithmetic."),
    ),
    "test_melweightmatrix": _lacks("MelWeightMatrix", "The importer has no entry for it."),
    **_each(
        "tfidfvectorizer_tf_",
        ["only_bigrams_skip0", "batch_onlybigrams_skip0", "onlybigrams_levelempty", "onlybigrams_skip5",
         "batch_onlybigrams_skip5", "uniandbigrams_skip5", "batch_uniandbigrams_skip5"],
        _lacks("TfIdfVectorizer", "It looks n-grams up in a dictionary, for text models that Fusee does not run."),
    ),
}  # fmt: skip
