"""Compiled operations on the vertices of a polyline on a spline surface: evaluation, steps and chords."""

import math
from typing import Any

import numpy as np

from mlbench.geometry.surfaces.spline import OPEN, PERIODIC, POLE
from mlbench.runtime.parallel import compile_kernel
from mlbench.validation import Array

# A vertex is a row: its parameters (u, v) in cells, the inverse metric, then for each ambient axis a jet:
# the value, its two first derivatives and its three second derivatives.
_INVERSE, JETS_OFFSET, JET_SIZE = 2, 5, 6
_POLE_MARGIN = 0.01  # in cells; the tangent plane is undefined at a pole

# numba types Python integer constants as literals, and would compile a function once for each value.
_INDICES: Any = np.arange(3)
FIRST, SECOND, THIRD = _INDICES
U_AXIS, V_AXIS = _INDICES[:2]

# `_nrt=False` is a private numba option that disables reference counting, so these functions must not
# allocate arrays. The `no_*_wrapper` options omit the entry points for Python and C, so such a function
# can be called from compiled code only. The options reduce compile time and run time, and change no result.
compile_entry_point = compile_kernel(error_model="numpy", _nrt=False)
compile_internal = compile_kernel(
    error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True
)


@compile_internal
def move_vertex(
    spline: Array, bounds: Array, path: Array, i: int, out: Array, j: int, du: float, dv: float
) -> None:
    """Write vertex i, moved by (du, dv), to row j of `out`.

    On an axis that ends in a pole, the step is straight in the pole's tangent plane.
    """
    u, v = path[i, 0] + du, path[i, 1] + dv
    for axis in range(2):
        cells, parameter = spline.shape[axis] - 3, path[i, axis]
        end = int(2 * parameter > cells)
        if bounds[axis, end] == POLE:
            radius, per_radian = parameter - end * cells, (spline.shape[1 - axis] - 3) / math.tau
            outward, tangential = 1 + (dv if axis else du) / radius, (du if axis else dv) / per_radian
            radial = end * cells + radius * math.hypot(outward, tangential)
            angular = path[i, 1 - axis] + per_radian * math.atan2(tangential, outward)
            u, v = (angular, radial) if axis else (radial, angular)
    evaluate_spline(spline, bounds, out, j, u, v)


@compile_internal
def evaluate_spline(spline: Array, bounds: Array, path: Array, i: int, u: float, v: float) -> None:
    """Fill row i of `path` with the spline's jets and inverse metric at (u, v), wrapped or clipped."""
    u, v = _wrap_or_clip(spline, bounds, U_AXIS, u), _wrap_or_clip(spline, bounds, V_AXIS, v)
    row, column = min(int(u), spline.shape[0] - 4), min(int(v), spline.shape[1] - 4)
    (a, da, dda), (b, db, ddb) = _evaluate_basis(u - row), _evaluate_basis(v - column)
    e, f, g = 0.0, 0.0, 0.0
    for k in range(spline.shape[2]):
        x = xu = xv = xuu = xuv = xvv = 0.0
        for m in range(4):
            c0, c1 = spline[row + m, column, k], spline[row + m, column + 1, k]
            c2, c3 = spline[row + m, column + 2, k], spline[row + m, column + 3, k]
            value = b[0] * c0 + b[1] * c1 + b[2] * c2 + b[3] * c3
            slope = db[0] * c0 + db[1] * c1 + db[2] * c2 + db[3] * c3
            x, xu, xuu = x + a[m] * value, xu + da[m] * value, xuu + dda[m] * value
            xv, xuv = xv + a[m] * slope, xuv + da[m] * slope
            xvv += a[m] * (ddb[0] * c0 + ddb[1] * c1 + ddb[2] * c2 + ddb[3] * c3)
        offset = JETS_OFFSET + JET_SIZE * k
        path[i, offset], path[i, offset + 1], path[i, offset + 2] = x, xu, xv
        path[i, offset + 3], path[i, offset + 4], path[i, offset + 5] = xuu, xuv, xvv
        e, f, g = e + xu * xu, f + xu * xv, g + xv * xv
    inverse = 1 / (e * g - f * f + 1e-14 * (e + g) ** 2 + 1e-300)
    path[i, 0], path[i, 1] = u, v
    path[i, _INVERSE], path[i, _INVERSE + 1], path[i, _INVERSE + 2] = g * inverse, -f * inverse, e * inverse


@compile_internal
def _evaluate_basis(t: float) -> tuple[tuple[float, ...], ...]:
    """Evaluate the four cubic B-splines on a cell at t, with their first and second derivatives."""
    s = 1 - t
    return (
        (s**3 / 6, 2 / 3 - t * t * (1 - t / 2), 2 / 3 - s * s * (1 - s / 2), t**3 / 6),
        (-s * s / 2, t * (1.5 * t - 2), s * (2 - 1.5 * s), t * t / 2),
        (s, 3 * t - 2, 3 * s - 2, t),
    )


@compile_internal
def _wrap_or_clip(spline: Array, bounds: Array, axis: int, parameter: float) -> float:
    """Wrap `parameter` on a periodic `axis`, and clip it to the domain on any other."""
    cells = spline.shape[axis] - 3
    if bounds[axis, 0] == PERIODIC:
        parameter -= cells * np.floor(parameter / cells)
    low, high = _POLE_MARGIN * (bounds[axis, 0] == POLE), cells - _POLE_MARGIN * (bounds[axis, 1] == POLE)
    return min(parameter, high) if parameter > low else low


@compile_internal
def is_blocked(spline: Array, bounds: Array, path: Array, i: int, axis: int, step: float) -> bool:
    """Return whether vertex i is on an open boundary that `step` along `axis` would cross."""
    if step < 0:
        return bounds[axis, 0] == OPEN and path[i, axis] <= 1e-6
    return bounds[axis, 1] == OPEN and path[i, axis] >= spline.shape[axis] - 3 - 1e-6


@compile_internal
def clip_step(spline: Array, bounds: Array, path: Array, i: int, du: float, dv: float) -> tuple[float, float]:
    """Return the step nearest to (du, dv), in the surface's metric, that crosses no open boundary."""
    if bounds[0, int(du > 0)] == OPEN:
        excess = path[i, 0] + du - _wrap_or_clip(spline, bounds, U_AXIS, path[i, 0] + du)
        du, dv = du - excess, dv - excess * path[i, _INVERSE + 1] / (path[i, _INVERSE] + 1e-300)
    if bounds[1, int(dv > 0)] == OPEN:
        excess = path[i, 1] + dv - _wrap_or_clip(spline, bounds, V_AXIS, path[i, 1] + dv)
        du, dv = du - excess * path[i, _INVERSE + 1] / (path[i, _INVERSE + 2] + 1e-300), dv - excess
    return du, dv


@compile_internal
def project_vector(path: Array, i: int, vectors: Array, vector_index: int) -> tuple[float, float]:
    """Project a row of `vectors` onto the tangent plane at vertex i; return the step (du, dv) in cells."""
    dot_u, dot_v = 0.0, 0.0
    for k in range(vectors.shape[1]):
        dot_u += path[i, JETS_OFFSET + JET_SIZE * k + 1] * vectors[vector_index, k]
        dot_v += path[i, JETS_OFFSET + JET_SIZE * k + 2] * vectors[vector_index, k]
    mixed = path[i, _INVERSE + 1]
    return path[i, _INVERSE] * dot_u + mixed * dot_v, mixed * dot_u + path[i, _INVERSE + 2] * dot_v


@compile_internal
def subtract_step(
    path: Array, i: int, du: float, dv: float, vectors: Array, vector_index: int, output_index: int
) -> tuple[float, float]:
    """Write row `vector_index` of `vectors`, minus the step (du, dv) at vertex i, to row `output_index`.

    Return the squared norms of the difference and of the step.
    """
    residual_square, step_square = 0.0, 0.0
    for k in range(vectors.shape[1]):
        component = (
            path[i, JETS_OFFSET + JET_SIZE * k + 1] * du + path[i, JETS_OFFSET + JET_SIZE * k + 2] * dv
        )
        vectors[output_index, k] = vectors[vector_index, k] - component
        residual_square = residual_square + vectors[output_index, k] ** 2
        step_square = step_square + component**2
    return residual_square, step_square


@compile_internal
def compute_chord(path: Array, i: int, j: int, vectors: Array, vector_index: int) -> float:
    """Return the distance from vertex i to vertex j, and write its unit direction to a row of `vectors`."""
    total = 0.0
    for k in range(vectors.shape[1]):
        vectors[vector_index, k] = path[j, JETS_OFFSET + JET_SIZE * k] - path[i, JETS_OFFSET + JET_SIZE * k]
        total += vectors[vector_index, k] ** 2
    length = math.sqrt(total)
    for k in range(vectors.shape[1]):
        vectors[vector_index, k] *= 1 / (length + 1e-300)
    return length


@compile_internal
def copy_vertex(path: Array, i: int, out: Array, j: int) -> None:
    for k in range(path.shape[1]):
        out[j, k] = path[i, k]
