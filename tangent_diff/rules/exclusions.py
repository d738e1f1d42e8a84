"""The functions that have no rule, with the reason: their derivative is zero, or it is refused."""


def _table(*groups: tuple[str, dict[str, str]]) -> dict[str, str]:
    return {
        f"{prefix}.{name}": reason
        for reason, members in groups
        for prefix in members
        for name in members[prefix].split()
    }


STEPS = "it is constant between steps"
FILES = "it reads or writes a file"
SETTINGS = "it concerns the library, not numbers"

ZERO = _table(
    (
        STEPS,
        {
            "numpy": "around fix round",
            "ndarray": "round",
            "math": "ulp",
            "scipy.special": "round",
            "scipy.stats": "rankdata",
        },
    ),
    (
        "it gives integers or booleans",
        {
            "numpy": """allclose argmax argmin argpartition argsort argwhere array_equal array_equiv count_nonzero
                digitize flatnonzero isclose iscomplex isin in1d isneginf isposinf isreal lexsort nanargmax nanargmin
                nonzero""",
            "numpy.linalg": "matrix_rank",
            "ndarray": "argmax argmin argpartition argsort nonzero",
            "math": "isclose",
            "scipy.linalg": "bandwidth ishermitian issymmetric",
        },
    ),
    (
        "it takes integers, dates or text",
        {
            "numpy": """bartlett base_repr binary_repr bitwise_count blackman broadcast_shapes busday_count
                busday_offset busdaycalendar datetime64 datetime_as_string datetime_data diag_indices gcd hamming
                hanning indices is_busday isnat ix_ lcm mask_indices packbits ravel_multi_index timedelta64
                tril_indices triu_indices unpackbits unravel_index""",
            "math": "comb factorial gcd isqrt lcm perm",
            "scipy.linalg": "dft hadamard helmert hilbert invhilbert invpascal pascal",
        },
    ),
    (
        "it describes a type, a shape or a layout",
        {
            "numpy": """can_cast character common_type complexfloating diag_indices_from dtype einsum_path finfo
                flatiter flexible floating generic iinfo inexact integer iscomplexobj isdtype isfortran isrealobj
                isscalar issubdtype iterable may_share_memory min_scalar_type mintypecode number promote_types
                result_type shares_memory signedinteger tril_indices_from triu_indices_from typename ufunc
                unsignedinteger""",
            "ndarray": "device dtype flags itemsize nbytes ndim setflags shape size",
        },
    ),
    (
        FILES,
        {
            "numpy": "fromfile fromregex genfromtxt load loadtxt memmap save savetxt savez savez_compressed",
            "ndarray": "dump tofile",
        },
    ),
    (
        SETTINGS,
        {
            "numpy": """errstate get_include get_printoptions getbufsize geterr geterrcall info printoptions
                set_printoptions setbufsize seterr seterrcall show_config show_runtime test""",
            "numpy.linalg": "LinAlgError test",
            "numpy.fft": "test",
        },
    ),
)

REFUSED = _table(
    (
        "text has no derivative: keep the value a number",
        {
            "numpy": """array2string array_repr array_str bytes_ format_float_positional format_float_scientific
                fromstring str_""",
        },
    ),
    (
        "raw memory has no derivative: use astype, reshape or an index",
        {
            "numpy": "from_dlpack frombuffer ndarray void",
            "ndarray": "base byteswap ctypes data dumps getfield setfield tobytes tostring",
        },
    ),
    (
        "arrays of objects and of records are not followed: use plain arrays",
        {"numpy": "frompyfunc object_ recarray record"},
    ),
    ("np.matrix gives the operators other meanings: use arrays, @ and np.block", {"numpy": "asmatrix bmat matrix"}),
    (
        "its items are views that it manages: use np.ndindex, np.ndenumerate or np.broadcast_arrays",
        {"numpy": "broadcast nditer nested_iters"},
    ),
    (
        "on some processors NumPy does not take the terms in turn: write the loop",
        {"numpy.power": "accumulate reduce reduceat", "numpy.arctan2": "accumulate reduce reduceat"},
    ),
    (
        "no closed form is known for its derivative",
        {
            "scipy.special": """bdtrik bdtrin besselpoly btdtria btdtrib chdtriv chndtridf chndtrinc ellip_harm
                ellip_harm_2 ellip_normal fdtridfd gdtrib kolmogi kolmogorov mathieu_a mathieu_b mathieu_even_coef
                mathieu_odd_coef nbdtrik nbdtrin ncfdtridfd ncfdtridfn nctdtridf obl_cv obl_cv_seq pdtrik pro_cv
                pro_cv_seq smirnov smirnovi stdtridf zetac""",
        },
    ),
    (
        "it merges roots that are close, and drops coefficients that are zero",
        {"scipy.signal": "invres invresz residue residuez unique_roots"},
    ),
    ("equal spacing is a special case that has no slope", {"scipy.integrate": "newton_cotes"}),
    ("SciPy computes it to only six digits", {"scipy.special": "itairy"}),
    ("it is complex for some real matrices: use expm(t * logm(a))", {"scipy.linalg": "fractional_matrix_power"}),
    (
        "its factors are not unique: use eigh, svd, qr or lu",
        {"scipy.linalg": "cossin hessenberg ldl ordqz qz rsf2csf schur"},
    ),
    (
        "its result jumps as the parameters change which candidates are rejected: draw it once, and transform that",
        {"Generator": "beta chisquare dirichlet f noncentral_chisquare noncentral_f standard_t vonmises wald"},
    ),
    ("it moves the array's memory: use np.resize", {"ndarray": "resize"}),
)

COMPUTING = {name for name, reason in (ZERO | REFUSED).items() if reason not in (FILES, SETTINGS)}


def _modules(names: str) -> tuple[str, ...]:
    return tuple(f"scipy.{name}" for name in names.split())


# Prefixes of SciPy's modules. A function without a rule is differentiated through its source if it is in these.
SCIPY_HELPERS = _modules("_lib. _external. stats._axis_nan_policy")
SCIPY_SOURCES = SCIPY_HELPERS + _modules(
    "constants fft. linalg ndimage signal spatial special stats integrate._quadrature interpolate._pade"
)
SCIPY_FUNCTIONS = _modules("optimize.rosen optimize.rosen_der optimize.rosen_hess optimize.rosen_hess_prod")
SCIPY_TABLES = _modules("signal special integrate._quadrature _lib._util")  # pure, if given only constants
# The functions whose `while` or `break` only counts. Other functions that have one are not followed.
SCIPY_COUNTING = "_contains_nan _moment _trim_zeros normalize resample_poly romb".split()
