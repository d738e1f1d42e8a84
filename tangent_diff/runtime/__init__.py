"""The helpers that emitted code imports. Nothing here depends on the rest of the package."""

from .arrays import (
    assign_in_order,
    detach,
    last_writes,
    real_scalar,
    require_separate,
    require_unrelated,
    shares_memory,
    split_like,
    stretch,
    unbroadcast,
    write_back,
    zeros_if_bound,
)
from .calls.captures import Watch
from .calls.copies import Copies, require_alike, require_held
from .calls.dynamic import backward, forward, if_pure
from .calls.hooks import call_untouched, check_shape, fork, recomputed, refuse, require_current, surroundings
from .calls.numba_functions import require_as_compiled
from .calls.opaque import reported, spelled
from .device import (
    SummingKernel,
    as_argument,
    device_cholesky,
    device_interp,
    device_inv,
    device_lu_factor,
    device_running_max,
    device_running_min,
    device_solve,
    device_solve_triangular,
    device_triangular_factor,
    lane_top,
)
from .floating_point import raise_as_in_python
from .iterators import Generator, as_sequence, has_item, indexable, keys_of
from .nn.activations import log_softmax, normal_cdf, select, sigmoid, softmax, softplus
from .nn.convolution import conv, conv_input_grad, conv_transpose, conv_weight_grad
from .nn.pooling import avg_pool, avg_pool_grad, max_pool, max_pool_indices, resize, resize_grad, scatter_add
from .nn.validation import check_indices, check_shapes
from .numerics.factorisations import cholesky_cotangent, lu_cotangent
from .numerics.linalg import cofactor_slope, cofactors, eigensystem, matrix_slope, passing_nans, real_matrix
from .numerics.polynomials import series
from .numerics.recurrences import fold_back
from .numerics.scatters import add_into, over_segments
from .numerics.special import bessel_i, polygamma
from .numerics.spectra import (
    divided_differences,
    reciprocal_gaps,
    reciprocal_wide_gaps,
    require_distinct,
    require_rank,
    second_differences,
    slopes_apart,
)
from .numerics.spellings import chained, clipped, floats, floats_if_empty, halved_where, outer_sum, rows_times
from .numerics.tails import beta_tail, gamma_tail, student_tail
from .objects import (
    add_trees,
    apply,
    attempt,
    call_method,
    check_length,
    in_context,
    instance,
    make_function,
    make_partial,
    manage,
    ranking,
    with_constants,
    with_flags,
    zeros_for,
)
from .patterns import expect, not_compiled, note_type
from .refusals import refuse_complex_power, refuse_wide_integer, require_cached, require_rows, require_whole_samples
from .roles import Role
from .shadows import DeviceShadows, Shadows, as_slot, ends_finite, flags_of, from_slot, slot_key, varying_pins
from .strides import strided, strided_places, with_shape
from .tiers import require_finite
from .ties import check_ties, digest, pass_on_ties, unless_tied

_ROLE = Role.INLINED | Role.HELPER
