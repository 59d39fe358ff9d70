"""The entries of PyTorch's OpInfo database that are known not to be native, each with its reason.

Any other outcome that is not native fails op_info.py. A group holds in all the modes that an entry supports, unless
it names some.
"""

from typing import NamedTuple

import torch

HALVES = ("bfloat16", "float16")
FLOATS = ("float32", "float64", *HALVES)
INTEGERS = ("int64", "int32", "uint8")
MODES = (*FLOATS, *INTEGERS, "bool", "gradients")
# From the best to the worst. An entry has the worst outcome of its samples.
OUTCOMES = ("native", "fallback", "untraced", "mistraced", "wrong", "crashed")


class Group(NamedTuple):
    outcome: str
    reason: str
    entries: str  # Separated by spaces. "F." stands for "nn.functional.".
    modes: tuple[str, ...] = MODES

    def names(self):
        return self.entries.replace("F.", "nn.functional.").split()


GROUPS = [
    Group(
        "fallback",
        "it belongs in LAPACK",
        """cholesky_inverse cholesky_solve geqrf logdet lu lu_solve lu_unpack matrix_exp norm.nuc ormqr pca_lowrank
        pinverse svd svd_lowrank triangular_solve linalg.matrix_power linalg.cholesky linalg.cholesky_ex
        linalg.cond linalg.det linalg.eig linalg.eigh linalg.eigvals linalg.eigvalsh linalg.householder_product
        linalg.inv linalg.inv_ex linalg.ldl_factor linalg.ldl_factor_ex linalg.ldl_solve linalg.lu
        linalg.lu_factor linalg.lu_factor_ex linalg.lu_solve linalg.matrix_rank.hermitian linalg.matrix_rank
        linalg.matrix_sqrth linalg.pinv.hermitian linalg.pinv.singular linalg.pinv linalg.polar linalg.qr
        linalg.slogdet linalg.solve linalg.solve_ex linalg.solve_triangular linalg.svd linalg.svdvals
        linalg.tensorinv linalg.tensorsolve""",
    ),
    Group(
        "fallback",
        "the spectral and nuclear norms need LAPACK",
        "linalg.matrix_norm linalg.norm linalg.norm.subgradients_at_zero",
        ("float32", "float64", "gradients"),
    ),
    Group(
        "fallback",
        "it belongs in an FFT library",
        """fft.fft2 fft.fft fft.fftn fft.hfft2 fft.hfft fft.hfftn fft.ifft2 fft.ifft fft.ifftn fft.ihfft2 fft.ihfft
        fft.ihfftn fft.irfft2 fft.irfft fft.irfftn fft.rfft2 fft.rfft fft.rfftn stft""",
    ),
    Group("fallback", "its result is complex", "cdouble cfloat chalf complex polar"),
    Group(
        "fallback",
        "Fusee has no such special function",
        """igamma igammac special.airy_ai special.bessel_j0 special.bessel_j1 special.bessel_y0 special.bessel_y1
        special.modified_bessel_k0 special.modified_bessel_k1 special.scaled_modified_bessel_k0
        special.scaled_modified_bessel_k1 special.chebyshev_polynomial_t special.chebyshev_polynomial_u
        special.chebyshev_polynomial_v special.chebyshev_polynomial_w special.hermite_polynomial_h
        special.hermite_polynomial_he special.laguerre_polynomial_l special.legendre_polynomial_p
        special.shifted_chebyshev_polynomial_t special.shifted_chebyshev_polynomial_u
        special.shifted_chebyshev_polynomial_v special.shifted_chebyshev_polynomial_w""",
    ),
    Group(
        "fallback",
        "the op is rare, and has no entry",
        """_segment_reduce.lengths _segment_reduce.offsets _upsample_bilinear2d_aa frexp hash_tensor
        histogram histogramdd ldexp nextafter tril_indices triu_indices unique unique_consecutive
        F.fractional_max_pool2d F.fractional_max_pool3d F.interpolate.inter-area""",
    ),
    Group(
        "fallback",
        "PyTorch's decomposition of it differs from eager",
        "logspace logspace.tensor_overload F.channel_shuffle",
    ),
    Group("fallback", "some samples have a bound that is no integer", "arange"),
    Group("fallback", "max_norm, or a bag's maximum, has no entry", "F.embedding F.embedding_bag", FLOATS),
    Group("fallback", "bicubic sampling of a volume has no entry", "F.grid_sample"),
    Group("fallback", "some of its samples let elements share memory", "empty_strided new_empty_strided"),
    Group("fallback", "eager rounds each step in the result's dtype", "linspace", (*HALVES, *INTEGERS)),
    Group("fallback", "its decomposition rounds to other integers", "linspace.tensor_overload", INTEGERS),
    Group(
        "fallback",
        "its entry takes no integers",
        """F.avg_pool1d F.avg_pool2d F.avg_pool3d F.local_response_norm F.conv1d F.conv2d F.conv3d
        F.conv_transpose1d F.conv_transpose2d F.conv_transpose3d""",
        ("int64",),
    ),
    Group(
        "fallback",
        "eager resizes bytes in fixed point",
        "F.interpolate.bicubic F.interpolate.bilinear F.upsample_bilinear",
        ("uint8",),
    ),
    Group("fallback", "a negative bound does not fit the dtype", "F.hardtanh", ("uint8",)),
    Group("fallback", "its entry takes no bools", "clamp_max clamp_min", ("bool",)),
    Group("fallback", "its entry takes no half types", "histc", HALVES),
    Group(
        "fallback",
        "an op of its gradient has no entry",
        "_batch_norm_with_update index_fill sgn F.embedding_bag F.rrelu",
        ("gradients",),
    ),
    Group(
        "fallback",
        "the entry of its gradient refuses a sample with an empty batch or index",
        "cdist gather",
        ("gradients",),
    ),
    Group("untraced", "Python needs a tensor's values", "allclose corrcoef cov equal F.gaussian_nll_loss F.one_hot"),
    Group("untraced", "Dynamo cannot infer the size of a result", "linalg.lstsq linalg.lstsq.grad_oriented F.ctc_loss"),
    Group("untraced", "Dynamo takes no sparse tensor", "sparse.mm.reduce sparse.sampled_addmm to_sparse"),
    Group("untraced", "Dynamo does not resize a tensor in place", "resize_ resize_as_"),
    Group(
        "untraced",
        "it calls warnings.warn, which Dynamo cannot trace",
        "F.linear_cross_entropy.chunked F.linear_cross_entropy.chunked_none",
    ),
    Group("untraced", "Dynamo's bound on the size of the result ignores broadcasting", "masked_select"),
    Group(
        "wrong",
        "its gradient is ill-conditioned: one element is off by 1.9e-6 of its value, where 1.3e-6 is allowed",
        "linalg.householder_product",
        ("gradients",),
    ),
]

# fusee.jit hands these to torch.compile or to eager, which its warning makes a fallback.
JIT_GROUPS = [
    Group(
        "fallback",
        "it defines a class on each call",
        """masked.amax masked.amin masked.argmax masked.argmin masked.cumprod masked.cumsum masked.log_softmax
        masked.logaddexp masked.logsumexp masked.mean masked.median masked.norm masked.normalize masked.prod
        masked.softmax masked.softmin masked.std masked.sum masked.var""",
    ),
    Group("fallback", "it warns on each call that it is deprecated", "F.upsample_bilinear F.upsample_nearest"),
    Group("fallback", "an argument is a module, which may change unseen", "F.triplet_margin_with_distance_loss"),
    Group("fallback", "PyTorch traces a least length as an assumption about the size", "bincount"),
    Group(
        "fallback",
        "its result is memory that no op has written",
        "empty empty_like empty_permuted empty_strided new_empty new_empty_strided",
    ),
]
if torch.__version__ < "2.14":
    JIT_GROUPS.append(Group("fallback", "older releases make it with masked_select", "combinations"))


def group_for(name, mode, outcome, jit=False):
    """The one that allows this outcome. Some of an entry's samples may fare better than all of them."""
    for group in GROUPS + (JIT_GROUPS if jit else []):
        if name in group.names() and mode in group.modes and OUTCOMES.index(outcome) <= OUTCOMES.index(group.outcome):
            return group
    return None
