"""What theory predicts for random patterns."""

import math
from typing import Any

import numpy as np

from jaxneuro._arrays import require, whole
from jaxneuro.memory._store import MAX_DEGREE, RULES


def _loads(load: Any) -> np.ndarray:
    load = np.asarray(load, float)
    require(load, lambda load: load > 0, "the load must be positive")
    return load


def hebb_bit_error(load: Any) -> Any:
    """½ erfc(1 / √(2 load)): the share of a stored pattern's bits that one step flips, at P / N = `load`.

    Examples:
        >>> print(f"{hebb_bit_error(0.185):.3f}")
        0.010
    """
    from scipy import special

    return special.erfc(1 / np.sqrt(2 * _loads(load))) / 2


def hebb_overlap(load: Any) -> Any:
    """The overlap of the fixed point nearest a stored pattern, for large N: 0.967 at load 0.138, then 0.

    It is erf(y), for the largest root of y (√(2 load) + 2 exp(−y²) / √π) = erf(y).

    Reference: Amit, Gutfreund and Sompolinsky, "Storing infinite numbers of patterns in a spin-glass model
    of neural networks", 1985.
    """
    from scipy import special

    y = np.linspace(6, 1, 5001)
    loads = (special.erf(y) / y - 2 / math.sqrt(math.pi) * np.exp(-(y**2))) ** 2 / 2
    rising = slice(loads.argmax() + 1)
    return np.interp(_loads(load), loads[rising], special.erf(y[rising]), right=0.0)


def theoretical_capacity(rule: str, neurons: int, *, degree: int = 3) -> float:
    """About how many random patterns a rule holds.

    Hebb's figure allows a few wrong bits in each pattern; the others count exact fixed points.
    """
    n, degree = whole(neurons, "neurons", 2), whole(degree, "degree", 2, MAX_DEGREE)
    with np.errstate(over="ignore"):
        capacities = {
            "hebb": 0.138 * n,
            "storkey": n / math.sqrt(2 * math.log(n)),
            "projection": n,
            "perceptron": 2 * n,
            "polynomial": np.float64(n) ** (degree - 1)
            / (2 * float(math.prod(range(1, 2 * degree - 2, 2))) * np.log(n)),
            "exponential": np.exp2(n / 2),
        }
    if rule not in capacities:
        raise ValueError(f"there is no rule {rule!r}; choose from {', '.join(RULES)}")
    return float(capacities[rule])
