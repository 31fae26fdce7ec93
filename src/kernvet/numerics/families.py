"""The table of op families. To teach the envelope an op, add its aten name to a line.

An op that is not listed is a FUNCTION. rules.py says what noise each family gets.
"""

from enum import Enum, auto


class Family(Enum):
    BLANK = auto()  # allocates, and computes nothing
    MOVE = auto()  # copies or selects values
    BASIC = auto()  # one correctly rounded operation
    FUNCTION = auto()  # approximated to a few units in the last place
    CANCELLING = auto()  # a function whose usual formula subtracts from 1, so that its error has an absolute part
    GATED = auto()  # its argument times a cancelling function
    MATMUL = auto()
    CONV = auto()
    SUM = auto()
    MEAN = auto()
    SCATTER = auto()  # sums whose lengths depend on indices
    BAG = auto()  # sums of gathered rows
    SCAN = auto()  # a function of a whole axis
    LOG_SUM = auto()
    NORM = auto()
    LOSS = auto()  # the mean of one term for each target
    RESAMPLE = auto()  # interpolates at computed coordinates
    LINALG = auto()  # accurate relative to the norm of a matrix or a signal, not to each element
    STEP = auto()  # discontinuous
    COMPARE = auto()
    PICK = auto()  # returns the indices of ranked scores
    AMBIGUOUS = auto()  # has several right answers, such as the signs of eigenvectors


_TABLE = {
    Family.BLANK: "empty empty_like empty_strided empty_permuted new_empty new_empty_strided resize set",
    Family.MOVE: """clone cat stack index index_select _unsafe_index gather embedding where masked_fill masked_select
        masked_scatter index_copy index_fill scatter select_scatter slice_scatter flip roll repeat repeat_interleave
        tril triu diag_embed constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d
        replication_pad2d replication_pad3d im2col pixel_shuffle pixel_unshuffle channel_shuffle upsample_nearest1d
        upsample_nearest2d upsample_nearest3d max_pool2d_with_indices max_pool3d_with_indices adaptive_max_pool2d
        adaptive_max_pool3d amax amin aminmax maximum minimum fmax fmin cummax cummin relu neg zeros zeros_like
        new_zeros ones ones_like new_ones zero eye complex _conj_physical""",
    Family.BASIC: """add sub rsub mul _to_copy copy fill full full_like new_full scalar_tensor arange clamp clamp_min
        clamp_max hardtanh leaky_relu""",
    Family.CANCELLING: """tanh erf erfc elu celu softplus expm1 log1p log log2 log10 sin cos sinh asinh atanh
        log_sigmoid_forward hardsigmoid special_ndtr logit logaddexp logaddexp2 sigmoid
        _thnn_fused_lstm_cell _thnn_fused_gru_cell""",
    Family.GATED: "gelu silu mish hardswish",
    Family.MATMUL: """mm bmm addmm baddbmm addbmm mv addmv dot vdot _addmm_activation _trilinear _grouped_mm _scaled_mm
        _scaled_mm_v2 _scaled_grouped_mm _scaled_grouped_mm_v2""",
    Family.CONV: "convolution _convolution convolution_backward",
    Family.SUM: "sum nansum cumsum trace",
    Family.MEAN: "mean avg_pool2d avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d",
    Family.SCATTER: "index_add scatter_add scatter_reduce index_put _index_put_impl _unsafe_index_put col2im",
    Family.BAG: "_embedding_bag _embedding_bag_forward_only",
    Family.SCAN: "_softmax _safe_softmax cumprod",
    Family.LOG_SUM: "_log_softmax logsumexp logcumsumexp",
    Family.NORM: """native_layer_norm native_group_norm native_batch_norm _native_batch_norm_legit _fused_rms_norm
        _native_batch_norm_legit_no_training _batch_norm_with_update _batch_norm_no_update""",
    Family.LOSS: "nll_loss_forward nll_loss2d_forward",
    Family.RESAMPLE: """upsample_linear1d upsample_bilinear2d upsample_bicubic2d upsample_trilinear3d
        _upsample_bilinear2d_aa _upsample_bicubic2d_aa grid_sampler_2d grid_sampler_3d""",
    Family.LINALG: """linalg_solve_triangular triangular_solve _linalg_solve_ex linalg_cholesky_ex cholesky
        cholesky_solve cholesky_inverse linalg_inv_ex linalg_lu_solve linalg_pinv linalg_lstsq _linalg_det
        _linalg_slogdet linalg_matrix_exp _fft_c2c _fft_r2c _fft_c2r _cdist_forward _euclidean_dist""",
    Family.STEP: """round floor ceil trunc frac sign sgn signbit floor_divide remainder fmod threshold hardshrink
        heaviside bucketize searchsorted histc frexp""",
    Family.COMPARE: "gt ge lt le",
    Family.PICK: "argmax argmin max min topk sort kthvalue median",
    Family.AMBIGUOUS: "_linalg_eigh linalg_eig _linalg_svd linalg_qr linalg_lu linalg_lu_factor_ex geqrf",
}
FAMILIES = {name: family for family, names in _TABLE.items() for name in names.split()}

# Ops that carry a picked index along unchanged, so that an output can be traced to the scores behind it.
CARRIERS = {"clone", "_to_copy", "copy", "cat", "stack", "flip", "where", "masked_fill", "constant_pad_nd"}

# Ops, beside the pointwise ones, that give one integer for each picked index.
LOOKUPS = {"index", "gather", "index_select", "take", "floor_divide"}

# Arguments that an op writes although its schema does not say so.
UNDECLARED_WRITES = {"native_batch_norm": ("running_mean", "running_var")}
