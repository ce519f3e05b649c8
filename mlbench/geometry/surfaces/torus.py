"""Compute geodesic distances on the torus of revolution, from Clairaut's relation.

The tube has radius 1, ψ is the angle around it from the inner equator, and ρ = R - cos ψ is the distance from
the axis. A geodesic conserves c = ρ sin(its angle to the meridian), so it sweeps the longitude ∫ c dψ / (ρ
√(ρ² - c²)) and has the length ∫ ρ dψ / √(ρ² - c²). These elliptic integrals are evaluated in Carlson's forms.

From the endpoint nearer to the inner equator, a shortest path moves monotonically away from that equator,
approaches it and turns back, or crosses it. In each case the sweep is monotone in c, so there is one root.
"""

import math

import numpy as np

from mlbench.geometry.surfaces.angles import compute_circular_distance
from mlbench.runtime.parallel import compile_kernel, map_blocks
from mlbench.validation import Array

_AWAY, _TURNING, _CROSSING = 0.0, 1.0, 2.0
_TOLERANCE = 1e-11


def compute_torus_distance(start: Array, end: Array, major_radius: float, minor_radius: float) -> Array:
    """Return the distances (m) between corresponding rows (θ, φ) of `start` and `end` (m x 2).

    θ = 0 is the outer equator.
    """
    first, second = start[:, 0] % math.tau - math.pi, end[:, 0] % math.tau - math.pi
    sweep = compute_circular_distance(start[:, 1] - end[:, 1])
    inner_radius = float((major_radius - minor_radius) / minor_radius)
    distances = np.empty(len(sweep))

    def compute_block(low: int, high: int) -> None:
        _compute_distances(
            first[low:high], second[low:high], sweep[low:high], inner_radius, distances[low:high]
        )

    map_blocks(compute_block, len(sweep), 4096)
    return minor_radius * distances


@compile_kernel(error_model="numpy")
def _compute_distances(first: Array, second: Array, sweeps: Array, inner_radius: float, out: Array) -> None:
    """Write to `out` the distances between the angles ψ `first` and `second`, `sweeps` apart in longitude."""
    for pair in range(len(out)):
        # On the inner equator itself the integrals diverge.
        a = max(min(abs(first[pair]), abs(second[pair])), 1e-14)
        b = max(abs(first[pair]), abs(second[pair]), 1e-14)
        sweep, best = sweeps[pair], math.inf
        if first[pair] * second[pair] < 0:
            best = _solve_geodesic(a, -b, sweep, inner_radius)
            b = math.tau - b
        if math.hypot(b - a, inner_radius * sweep) < best:
            best = min(best, _solve_geodesic(a, b, sweep, inner_radius))
        out[pair] = best


@compile_kernel(error_model="numpy")
def _solve_geodesic(a: float, b: float, sweep: float, inner_radius: float) -> float:
    """Return the distance from ψ = a to ψ = b on the tube's universal cover, for 0 < a ≤ |b| ≤ 2π - a."""
    flat_distance = math.hypot(b - a, (inner_radius + 2 * math.sin((a + b) / 4) ** 2) * sweep)
    if sweep < 1e-14 or sweep**2 * (inner_radius + 2) + (b - a) ** 2 / min(inner_radius, 1.0) < 1e-9:
        return flat_distance
    sin_a, cos_a, sin_b, cos_b = math.sin(a / 2), math.cos(a / 2), math.sin(b / 2), math.cos(b / 2)
    radius_increase = 2 * (sin_b**2 - sin_a**2 if a < 1.5 else cos_a**2 - cos_b**2)
    endpoints = (sin_a**2, cos_a, sin_b**2, cos_b, max(radius_increase, 0.0))
    radius = inner_radius + 2 * sin_a**2

    # `critical_sweep`, that of the path that starts along its parallel, separates the first two cases.
    if b < 0:
        case, critical_sweep, c_below, c_above = _CROSSING, 0.0, 0.0, inner_radius
    else:
        critical_sweep = _integrate_path(_AWAY, radius, 0.0, 0.0, endpoints, inner_radius, 0.0)
        case, c_below, c_above = (
            (_AWAY, 0.0, radius) if sweep < critical_sweep else (_TURNING, radius, inner_radius)
        )

    # Apply the bracketed secant method, in variables that make the equation nearly linear with slope 1.
    low, high, z, last_z, last_residual = -60.0, 60.0 if case == _AWAY else 3.5, 0.0, 0.0, 0.0
    for step in range(100):
        w = math.exp(z)
        if case == _AWAY:
            secant = math.sqrt(1 + w * w)
            c, gap, inner_gap = radius * w / secant, radius / (secant * (secant + w)), 0.0
        elif case == _TURNING:
            inner_gap, gap = 2 * (sin_a / math.cosh(w)) ** 2, 2 * (sin_a * math.tanh(w)) ** 2
            c = inner_radius + inner_gap
        else:
            c, inner_gap = inner_radius * math.tanh(w), 2 * inner_radius / (math.exp(2 * w) + 1)
            gap = inner_gap + 2 * sin_a**2
        swept = _integrate_path(case, c, gap, inner_gap, endpoints, inner_radius, 0.0)
        if swept < sweep:
            low, c_below = z, c
        else:
            high, c_above = z, c
        # The result is stationary in c, with derivative sweep - swept: this product bounds its error.
        if abs((sweep - swept) * (c_above - c_below)) < _TOLERANCE * flat_distance or high - low < 1e-13:
            break
        if case == _AWAY:
            residual = math.log(swept * (critical_sweep - sweep) / (sweep * (critical_sweep - swept)))
        else:
            residual = math.log((swept - critical_sweep) / (sweep - critical_sweep))
        slope = (residual - last_residual) / (z - last_z) if step else 1.0
        last_z, last_residual = z, residual
        z -= min(max(residual / slope, -4.0), 4.0)
        if not low < z < high or (step > 10 and step % 2):
            z = (low + high) / 2
    return _integrate_path(case, c, gap, inner_gap, endpoints, inner_radius, 1.0) + c * (sweep - swept)


@compile_kernel(error_model="numpy")
def _integrate_path(
    case: float,
    c: float,
    gap: float,
    inner_gap: float,
    endpoints: tuple[float, ...],
    inner_radius: float,
    return_length: float,
) -> float:
    """Return the longitude that a path sweeps, or its length if `return_length` is 1.

    `gap` is ρ(a) - c and `inner_gap` is |ρ(0) - c|. They are passed separately because they are often below
    the rounding error of c.
    """
    sin2_a, cos_a, sin2_b, cos_b, radius_increase = endpoints
    outer_gap = gap + 2 * cos_a**2
    to_a = _integrate_to(sin2_a, cos_a, gap / outer_gap, c, inner_radius, return_length)
    to_b = _integrate_to(sin2_b, cos_b, (gap + radius_increase) / outer_gap, c, inner_radius, return_length)
    if case == _AWAY:
        total = to_a - to_b
    elif case == _TURNING:
        total = (
            2 * _integrate_to(inner_gap / 2, math.sqrt(outer_gap / 2), 0.0, c, inner_radius, return_length)
            - to_a
            - to_b
        )
    else:
        total = (
            2 * _integrate_to(0.0, 1.0, inner_gap / outer_gap, c, inner_radius, return_length) - to_a - to_b
        )
    return 2 * total / math.sqrt(outer_gap * (inner_radius + 2 + c))


@compile_kernel(error_model="numpy")
def _integrate_to(
    sin2: float, cos: float, y: float, c: float, inner_radius: float, return_length: float
) -> float:
    """Return the integral from π to ψ, times √(ρ(π)² - c²)/2.

    `sin2` is sin²(ψ/2), `cos` is cos(ψ/2) and `y` is (ρ - c)/(ρ(π) - c).
    """
    outer_radius, radius = inner_radius + 2, inner_radius + 2 * sin2
    r_f, r_j = _compute_carlson_integrals(
        sin2, y, (radius + c) / (outer_radius + c), 1.0 if return_length else radius / outer_radius
    )
    if return_length:
        return cos * (outer_radius * r_f - 2 / 3 * cos**2 * r_j)
    return c / outer_radius * cos * (r_f + 2 / 3 * cos**2 * r_j / outer_radius)


@compile_kernel(error_model="numpy")
def _compute_carlson_integrals(x: float, y: float, z: float, p: float) -> tuple[float, float]:
    """Compute R_F(x, y, z) and R_J(x, y, z, p) with one run of the duplication theorem (Carlson 1995).

    SciPy has both, but numba cannot cache compiled code that calls them.
    """
    delta, scale, tail = (p - x) * (p - y) * (p - z), 1.0, 0.0
    extent = max(x, y, z, p) - min(x, y, z, p)
    while extent * scale > 0.01 * p:
        root_x, root_y, root_z, root_p = math.sqrt(x), math.sqrt(y), math.sqrt(z), math.sqrt(p)
        inverse = scale / ((root_p + root_x) * (root_p + root_y) * (root_p + root_z))
        e = delta * scale * inverse**2
        if abs(e) < 2e-3:
            tail += inverse * (1 - e * (1 / 3 - e * (1 / 5 - e * (1 / 7 - e / 9))))
        else:
            root = math.sqrt(abs(e))
            tail += inverse * (math.atan(root) if e > 0 else math.atanh(root)) / root
        shift = root_x * root_y + root_y * root_z + root_z * root_x
        x, y, z, p, scale = (x + shift) / 4, (y + shift) / 4, (z + shift) / 4, (p + shift) / 4, scale / 4

    inverse = 3 / (x + y + z)
    dx, dy, dz = 1 - x * inverse, 1 - y * inverse, 1 - z * inverse
    e2, e3 = dx * dy - dz * dz, dx * dy * dz
    r_f = (1 - e2 / 10 + e3 / 14 + e2 * e2 / 24 - 3 * e2 * e3 / 44) * math.sqrt(inverse)

    inverse = 5 / (x + y + z + 2 * p)
    dx, dy, dz, dp = 1 - x * inverse, 1 - y * inverse, 1 - z * inverse, 1 - p * inverse
    product, e2 = dx * dy * dz, dx * dy + dy * dz + dz * dx - 3 * dp * dp
    e3 = product + 2 * e2 * dp + 4 * dp**3
    e4 = (2 * product + e2 * dp + 3 * dp**3) * dp
    e5 = product * dp * dp
    series = 1 - 3 * e2 / 14 + e3 / 6 + 9 * e2 * e2 / 88 - 3 * e4 / 22 - 9 * e2 * e3 / 52 + 3 * e5 / 26
    return r_f, scale * series * inverse * math.sqrt(inverse) + 6 * tail
