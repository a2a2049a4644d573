"""Special functions that the families share, in forms that do not cancel.

With large parameters, a log-density is a small difference of huge terms such as lgamma(a). Each of
those is split into a log(a) - a and Stirling's remainder S(a). The first parts combine exactly into
deviances a (r - 1 - log r), where r is the ratio of an observed number to the expected a, so
that nothing large is left. This is Loader's saddle point form of the binomial probability.
"""

import copy
import functools
import math
from collections.abc import Callable
from typing import Any

import taper
from taper import Tensor
from taper._C import _internal

# Up to here the plain formulas lose few digits, and from here the series have float64's precision.
_LARGE = 30.0
# float64 has digits to spare: up to here the plain formulas are within 1e-11.
_LARGE_IN_FLOAT64 = 4096.0
# B(2), B(4), ...
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66)


def _widest(x: Tensor) -> taper.dtype:
    lacks_float64 = (
        x.device.type == "xpu" and not taper.xpu.get_device_properties(x.device).has_fp64
    )
    return taper.float32 if lacks_float64 else taper.float64


def _is_small(size: Tensor) -> bool:
    """Whether no element is large. It is false if that cannot be seen for free, as in a trace."""
    limit = _LARGE_IN_FLOAT64 if size.dtype == taper.float64 else _LARGE
    return bool(_internal._is_known_true(size <= limit))


def _working_dtype(size: Tensor) -> taper.dtype:
    """The dtype for a formula whose terms grow with `size`."""
    return taper.promote_types(size.dtype, taper.float32) if _is_small(size) else _widest(size)


def _in_widest(method: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Evaluates a function of distributions and tensors in float64, and rounds its result."""

    @functools.wraps(method)
    def widened(*arguments: Any) -> Tensor:
        dtypes = []

        def widen(x: Any) -> Any:
            if isinstance(x, Tensor) and x.is_floating_point():
                dtypes.append((x.ndim > 0, x.dtype))
                return x.to(_widest(x))
            if hasattr(x, "arg_constraints"):
                x = copy.copy(x)
                vars(x).update({name: widen(part) for name, part in vars(x).items()})
            return x

        result = method(*map(widen, arguments))
        # As in arithmetic, a 0-d tensor does not promote one that has dimensions.
        deciding = [dtype for has_dims, dtype in dtypes if has_dims] or [d for _, d in dtypes]
        return result.to(functools.reduce(taper.promote_types, deciding or [result.dtype]))

    return widened


def _in_widest_if_concentrated(method: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """As _in_widest, for a function of distributions, unless their concentrations are small."""
    widened = _in_widest(method)

    @functools.wraps(method)
    def either(*arguments: Any) -> Tensor:
        sizes = [each.concentration for each in arguments]
        is_plain = all(size.element_size() >= 4 and _is_small(size) for size in sizes)
        return (method if is_plain else widened)(*arguments)

    return either


def _polynomial(x: Tensor, coefficients: Any) -> Tensor:
    """The coefficients are lowest power first."""
    *rest, total = coefficients
    for coefficient in reversed(rest):
        total = total * x + coefficient
    return total  # type: ignore[no-any-return]


def _weighted(weight: Tensor, term: Tensor) -> Tensor:
    """weight * term, in which a weight of zero cancels an infinite term."""
    return weight * taper.where((weight == 0) & ~term.isfinite(), 0, term)


def _log(x: Tensor, at_zero: float = -math.inf) -> Tensor:
    """log(x), with no slope at zero."""
    is_zero = x == 0
    return taper.where(is_zero, at_zero, taper.where(is_zero, 1, x).log())


def _log_complement(x: Tensor, at_one: float = -math.inf) -> Tensor:
    """log(1 - x), with no slope at one."""
    is_one = x == 1
    return taper.where(is_one, at_one, taper.where(is_one, 0, -x).log1p())


def _log_ratio(a: Tensor, b: Tensor) -> Tensor:
    """log(a / b), where that is near 1 or out of range too."""
    dtype = taper.result_type(a, b)
    a, b = a.to(dtype), b.to(dtype)
    is_near = (a - b).abs() < b / 2
    near = (taper.where(is_near, a - b, 0) / taper.where(is_near, b, 1)).log1p()
    return taper.where(is_near, near, _log(a) - _log(b))


def _log1p_square(x: Tensor) -> Tensor:
    """log(1 + x^2), where the square overflows too."""
    is_large = x.abs() > 100
    large = taper.where(is_large, x, 1)
    return taper.where(is_large, 1 / large, x).square().log1p() + 2 * large.abs().log()


def _others(x: Tensor) -> Tensor:
    """For each element, the sum of the rest of the last dimension."""
    pad = taper.nn.functional.pad
    return pad(x[..., :-1].cumsum(-1), (1, 0)) + pad(x.flip(-1)[..., :-1].cumsum(-1), (1, 0)).flip(
        -1
    )


def _by_size(
    a: Tensor, plain: Callable[[Tensor], Tensor], series: Callable[[Tensor], Tensor]
) -> Tensor:
    if _is_small(a):
        return plain(a)
    is_large = a > _LARGE
    return taper.where(
        is_large, series(taper.where(is_large, a, _LARGE)), plain(taper.where(is_large, 1, a))
    )


def _stirling(a: Tensor) -> Tensor:
    """S(a) = lgamma(a) - (a log(a) - a)."""
    terms = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
    return _by_size(
        a,
        lambda a: a.lgamma() - a * (a.log() - 1),
        lambda a: (math.log(2 * math.pi) - a.log()) / 2 + _polynomial(a**-2, terms) / a,
    )


def _digamma_gap(a: Tensor) -> Tensor:
    """log(a) - digamma(a), which is -S'(a)."""
    terms = [b / (2 * k) for k, b in enumerate(_BERNOULLI, 1)]
    return _by_size(
        a, lambda a: a.log() - a.digamma(), lambda a: (0.5 + _polynomial(a**-2, terms) / a) / a
    )


def _deviance(log_r: Tensor) -> Tensor:
    """r - 1 - log(r)."""
    return log_r.expm1() - log_r


def _log_beta(a: Tensor, b: Tensor) -> Tensor:
    """The logarithm of the beta function."""
    total = a + b
    if _is_small(total):
        return a.lgamma() + b.lgamma() - total.lgamma()
    a, b = a.to(_widest(a)), b.to(_widest(a))
    remainders = _stirling(a) + _stirling(b) - _stirling(a + b)
    return (remainders - a * (b / a).log1p() - b * (a / b).log1p()).to(total.dtype)


def _log_gamma_density(a: Tensor, x: Tensor, log_x: Tensor) -> Tensor:
    """(a - 1) log(x) - x - lgamma(a)."""
    plain = _weighted(a - 1, log_x) - x - a.lgamma()
    if _is_small(a):
        return plain
    cancels = (a > _LARGE) & log_x.isfinite()
    log_x = taper.where(cancels, log_x, 0)
    a = taper.where(cancels, a, 1)
    return taper.where(cancels, -a * _deviance(log_x - a.log()) - _stirling(a) - log_x, plain)


def _log_beta_density(a: Tensor, b: Tensor, log_p: Tensor, log_q: Tensor) -> Tensor:
    """(a - 1) log(p) + (b - 1) log(q) - log_beta(a, b), for q = 1 - p."""
    plain = _weighted(a - 1, log_p) + _weighted(b - 1, log_q) - _log_beta(a, b)
    lesser = taper.minimum(a, b)
    if _is_small(lesser):
        return plain
    cancels = (lesser > _LARGE) & (log_p + log_q).isfinite()
    log_p, log_q = taper.where(cancels, log_p, 0), taper.where(cancels, log_q, 0)
    a, b = taper.where(cancels, a, 1), taper.where(cancels, b, 1)
    deviances = a * _deviance(log_p + (b / a).log1p()) + b * _deviance(log_q + (a / b).log1p())
    remainders = _stirling(a + b) - _stirling(a) - _stirling(b)
    return taper.where(cancels, remainders - deviances - log_p - log_q, plain)
