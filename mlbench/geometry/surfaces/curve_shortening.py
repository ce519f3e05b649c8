"""Shorten polylines on a spline surface to geodesics, and measure their lengths.

Vertices lie on the surface and segments are chords in R^D, so the result does not depend on the quality of
the parametrisation. n is the vertex count of a polyline. Newton's method moves each vertex transversely to
the path, and a segment is bisected while the surface curves along it by more than a tolerance.
"""

import math

import numpy as np

from mlbench.geometry.surfaces.spline import PERIODIC
from mlbench.geometry.surfaces.spline_vertices import (
    FIRST,
    JET_SIZE,
    JETS_OFFSET,
    SECOND,
    THIRD,
    U_AXIS,
    V_AXIS,
    clip_step,
    compile_entry_point,
    compile_internal,
    compute_chord,
    copy_vertex,
    evaluate_spline,
    is_blocked,
    move_vertex,
    project_vector,
    subtract_step,
)
from mlbench.validation import Array

_DIR_U, _DIR_V, _STEP, _PIVOTS, _FACTORS = range(5)  # the rows of a Newton step's `work`
_EXTRA_VERTEX_CAPACITY = 2048

_MAX_STEP = 2.0  # the maximum displacement of a vertex in one step
_MAX_ITERATIONS = 60


def shorten_polylines(
    spline: Array, bounds: Array, vertices: Array, indptr: Array, max_excess: float
) -> tuple[Array, Array]:
    """Return, per polyline, the length of the geodesic that it converges to and its end-to-end chord.

    `vertices` (m x 2, delimited by `indptr`) are in cells of the coefficient array `spline`, whose unit of
    length is about one segment. `bounds` is the 2 x 2 array of boundary types. At convergence, no segment's
    arc exceeds its chord by more than the fraction `max_excess`.
    """
    ambient_dim = spline.shape[2]
    path, buffer = np.empty(
        (2, _EXTRA_VERTEX_CAPACITY + np.diff(indptr).max(), JETS_OFFSET + JET_SIZE * ambient_dim)
    )
    work, vectors, out = np.empty((5, len(path))), np.empty((3, ambient_dim)), np.empty((2, len(indptr) - 1))
    _shorten_all(spline, bounds, vertices, indptr, max_excess, path, buffer, work, vectors, out)
    return out[0], out[1]


@compile_entry_point
def _shorten_all(
    spline: Array,
    bounds: Array,
    vertices: Array,
    indptr: Array,
    max_excess: float,
    path: Array,
    buffer: Array,
    work: Array,
    vectors: Array,
    out: Array,
) -> None:
    """Subdivide and relax each polyline until it converges; write lengths and chords to `out`."""
    for route in range(len(indptr) - 1):
        n = FIRST
        for i in range(indptr[route], indptr[route + 1]):
            evaluate_spline(spline, bounds, path, n, vertices[i, 0], vertices[i, 1])
            # Skip closely spaced vertices, as around a pole: they would obstruct each other's steps.
            is_end = n == 0 or i + 1 == indptr[route + 1]
            n += is_end or compute_chord(path, n - 1, n, vectors, FIRST) > 0.4
        out[0, route], out[1, route] = math.inf, compute_chord(path, FIRST, n - 1, vectors, FIRST)
        tolerance, converged, iteration = 4 * max_excess, False, 0
        while True:
            length, subdivided_count = _subdivide(spline, bounds, path, n, buffer, tolerance, vectors)
            path, buffer = buffer, path
            if subdivided_count > n:
                n, converged = subdivided_count, False
                continue
            # The length is that of a curve on the surface only if no segment needs subdivision.
            if tolerance == max_excess:
                out[0, route] = min(out[0, route], length)
                if converged or iteration > _MAX_ITERATIONS:
                    break
            n, converged = _relax(spline, bounds, path, n, buffer, tolerance / 100, work, vectors)
            iteration += 1
            if tolerance > max_excess and (converged or iteration > _MAX_ITERATIONS // 2):
                tolerance = max_excess


@compile_internal
def _subdivide(
    spline: Array, bounds: Array, path: Array, n: int, out: Array, max_excess: float, vectors: Array
) -> tuple[float, int]:
    """Copy `path` to `out` with curved segments bisected; return the arc length and the new vertex count."""
    length, size, probe = 0.0, FIRST, len(out) - 1
    for i in range(n - 1):
        copy_vertex(path, i, out, size)
        size += 1
        chord = compute_chord(path, i, i + 1, vectors, FIRST)
        if chord == 0:
            continue
        du, dv = path[i + 1, 0] - path[i, 0], path[i + 1, 1] - path[i, 1]
        if bounds[0, 0] == PERIODIC:
            du -= (spline.shape[0] - 3) * np.rint(du / (spline.shape[0] - 3))
        if bounds[1, 0] == PERIODIC:
            dv -= (spline.shape[1] - 3) * np.rint(dv / (spline.shape[1] - 3))
        evaluate_spline(spline, bounds, out, size, path[i, 0] + du / 2, path[i, 1] + dv / 2)

        # The sagitta is the distance from the chord's midpoint to the surface or its boundary.
        copy_vertex(out, size, out, probe)
        for _ in range(4):
            for k in range(vectors.shape[1]):
                x = JETS_OFFSET + JET_SIZE * k
                vectors[1, k] = ((path[i, x] + path[i + 1, x]) / 2 - out[probe, x]) / chord
            du, dv = project_vector(out, probe, vectors, SECOND)
            du, dv = clip_step(spline, bounds, out, probe, du * chord, dv * chord)
            squared_sagitta, squared_shift = subtract_step(
                out, probe, du / chord, dv / chord, vectors, SECOND, SECOND
            )
            if squared_shift < 0.003:
                break
            move_vertex(spline, bounds, out, probe, out, probe, du, dv)

        # The arc's antisymmetric part follows from the angles between the chord and the surface.
        for end in range(2):
            du, dv = project_vector(path, i + end, vectors, FIRST)
            subtract_step(path, i + end, du, dv, vectors, FIRST, 1 + end)
        twist, turn = 0.0, 0.0
        for k in range(vectors.shape[1]):
            twist += (vectors[1, k] + vectors[2, k]) ** 2
            turn += (vectors[1, k] - vectors[2, k]) ** 2
        length += chord * (1 + 8 / 3 * squared_sagitta + twist / 40)
        is_bent = max(8 / 3 * squared_sagitta, turn / 24) + twist / 10 > max_excess
        if is_bent and chord > 1e-3 * max_excess * length and size + n - i < probe:
            # The parameter midpoint is inaccurate on a steep slope, and the probe across a crease.
            copy_vertex(path, i + 1, out, size + 1)
            halves = (
                compute_chord(out, size - 1, probe, vectors, FIRST),
                compute_chord(out, probe, size + 1, vectors, FIRST),
            )
            if max(halves) < 0.6 * chord:
                copy_vertex(out, probe, out, size)
            size += 1
    copy_vertex(path, n - 1, out, size)
    return length, size + 1


@compile_internal
def _relax(
    spline: Array,
    bounds: Array,
    path: Array,
    n: int,
    trial: Array,
    tolerance: float,
    work: Array,
    vectors: Array,
) -> tuple[int, bool]:
    """Minimize the polyline's length by damped Newton steps; return (vertex count, converged)."""
    for _ in range(6):
        n = _remove_tangled_vertices(path, n, vectors)
        length, damping, is_indefinite = _compute_length(path, n, vectors), 0.0, False
        for _ in range(12):
            gain = _compute_newton_step(spline, bounds, path, n, damping, work, vectors)
            is_indefinite |= gain < 0
            if 0 <= gain <= tolerance * length and (is_indefinite or not damping):
                if not is_indefinite:
                    return n, True
                # Past a conjugate point the path can be at a saddle with a negligible gradient: perturb it.
                perturbation = math.copysign(_MAX_STEP / 3, work[_STEP, n // 2])
                for i in range(1, n - 1):
                    work[_STEP, i] += perturbation * math.sin(math.pi * i / (n - 1))
                if _try_step(spline, bounds, path, n, trial, length, work, vectors):
                    return n, False
                _compute_newton_step(spline, bounds, path, n, damping, work, vectors)
                return n, not _try_step(spline, bounds, path, n, trial, length, work, vectors)
            if gain >= 0 and _try_step(spline, bounds, path, n, trial, length, work, vectors):
                break
            damping = max(3 * damping, 2 / length**2)
        else:
            return _remove_kink(path, n, work), False
        if damping:
            break  # a long step may have moved a segment across a crease
    return n, False


@compile_internal
def _try_step(
    spline: Array,
    bounds: Array,
    path: Array,
    n: int,
    trial: Array,
    length: float,
    work: Array,
    vectors: Array,
) -> bool:
    """Apply the step in `work` if it is within `_MAX_STEP` and shortens the path; return whether it was."""
    copy_vertex(path, FIRST, trial, FIRST)
    copy_vertex(path, n - 1, trial, n - 1)
    for i in range(1, n - 1):
        step = work[_STEP, i]
        if not abs(step) <= _MAX_STEP:
            return False
        move_vertex(spline, bounds, path, i, trial, i, step * work[_DIR_U, i], step * work[_DIR_V, i])
    if _compute_length(trial, n, vectors) >= length * (1 - 1e-7):
        return False
    for i in range(1, n - 1):
        copy_vertex(trial, i, path, i)
    return True


@compile_internal
def _compute_newton_step(
    spline: Array, bounds: Array, path: Array, n: int, damping: float, work: Array, vectors: Array
) -> float:
    """Solve the tridiagonal Newton system, and write each vertex's direction and step to `work`.

    Return the predicted decrease in length, or -1 if the damped Hessian is not positive definite.
    """
    length_out = compute_chord(path, FIRST, SECOND, vectors, SECOND)
    gain, last_cos_out, was_free = 0.0, 0.0, False
    for i in range(1, n - 1):
        length_in, length_out = length_out, compute_chord(path, i, i + 1, vectors, THIRD)
        for k in range(vectors.shape[1]):
            vectors[0, k], vectors[1, k] = vectors[1, k], vectors[2, k]
            vectors[2, k] = (vectors[0, k] + vectors[1, k]) / 2
        du, dv = _compute_transverse_direction(path, i, vectors)
        for k in range(vectors.shape[1]):
            vectors[2, k] = vectors[0, k] - vectors[1, k]
        turn_u, turn_v = project_vector(path, i, vectors, THIRD)
        subtract_step(path, i, turn_u, turn_v, vectors, THIRD, THIRD)

        squared_norm, cos_in, cos_out, overlap, curvature = 1e-300, 0.0, 0.0, 0.0, 0.0
        for k in range(vectors.shape[1]):
            x = JETS_OFFSET + JET_SIZE * k
            component = path[i, x + 1] * du + path[i, x + 2] * dv
            squared_norm += component * component
            cos_in, cos_out = cos_in + component * vectors[0, k], cos_out + component * vectors[1, k]
            curvature += vectors[2, k] * (
                path[i, x + 3] * du**2 + 2 * path[i, x + 4] * du * dv + path[i, x + 5] * dv**2
            )
            if was_free:
                overlap += component * (
                    path[i - 1, x + 1] * work[_DIR_U, i - 1] + path[i - 1, x + 2] * work[_DIR_V, i - 1]
                )
        scale = 1 / math.sqrt(squared_norm)
        du, dv, cos_in, cos_out = du * scale, dv * scale, cos_in * scale, cos_out * scale
        descent = cos_out - cos_in
        is_free = not (
            is_blocked(spline, bounds, path, i, U_AXIS, descent * du)
            or is_blocked(spline, bounds, path, i, V_AXIS, descent * dv)
        )

        coupling = (last_cos_out * cos_in - overlap * scale) / length_in if was_free and is_free else 0.0
        factor = coupling / work[_PIVOTS, i - 1] if coupling else 0.0
        pivot = (
            (1 - cos_in**2) / length_in
            + (1 - cos_out**2) / length_out
            + curvature / squared_norm
            - factor * coupling
        )
        work[_PIVOTS, i] = pivot + damping * (length_in + length_out) / 2 if is_free else 1.0
        if not work[_PIVOTS, i] > 0:
            return -1.0
        work[_STEP, i] = descent * is_free - (factor * work[_STEP, i - 1] if coupling else 0.0)
        work[_DIR_U, i], work[_DIR_V, i], work[_FACTORS, i] = du, dv, factor
        gain += work[_STEP, i] ** 2 / work[_PIVOTS, i] / 2
        last_cos_out, was_free = cos_out, is_free
    correction = 0.0
    for i in range(n - 2, 0, -1):
        work[_STEP, i] = work[_STEP, i] / work[_PIVOTS, i] - correction
        correction = work[_FACTORS, i] * work[_STEP, i]
    return gain


@compile_internal
def _compute_transverse_direction(path: Array, i: int, vectors: Array) -> tuple[float, float]:
    """Return a direction (du, dv) transverse to `vectors[2]` at vertex i, and overwrite that vector.

    The direction is biased along a crease, so that vertices stay on it.
    """
    du, dv = project_vector(path, i, vectors, THIRD)
    dot_u, dot_v = 0.0, 0.0
    for k in range(vectors.shape[1]):
        x = JETS_OFFSET + JET_SIZE * k
        dot_u, dot_v = dot_u + path[i, x + 1] * vectors[2, k], dot_v + path[i, x + 2] * vectors[2, k]
        vectors[2, k] = path[i, x + 3] * du**2 + 2 * path[i, x + 4] * du * dv + path[i, x + 5] * dv**2
    turn_u, turn_v = project_vector(path, i, vectors, THIRD)
    subtract_step(path, i, turn_u, turn_v, vectors, THIRD, THIRD)
    for k in range(vectors.shape[1]):
        x = JETS_OFFSET + JET_SIZE * k
        dot_u += vectors[2, k] * (path[i, x + 3] * du + path[i, x + 4] * dv)
        dot_v += vectors[2, k] * (path[i, x + 4] * du + path[i, x + 5] * dv)
    return -dot_v, dot_u


@compile_internal
def _remove_tangled_vertices(path: Array, n: int, vectors: Array) -> int:
    """Remove vertices that have reached or passed a neighbour; return the new vertex count."""
    kept_count = SECOND
    for i in range(1, n - 1):
        length_in = compute_chord(path, kept_count - 1, i, vectors, FIRST)
        length_out = compute_chord(path, i, i + 1, vectors, FIRST)
        shortcut_length = compute_chord(path, kept_count - 1, i + 1, vectors, FIRST)
        # Keep a sharp turn over a crease, where the shortcut leaves the surface.
        du, dv = project_vector(path, i, vectors, FIRST)
        off_surface = subtract_step(path, i, du, dv, vectors, FIRST, FIRST)[0]
        if shortcut_length > 1.01 * max(length_in, length_out) or off_surface > 0.05:
            copy_vertex(path, i, path, kept_count)
            kept_count += 1
    copy_vertex(path, n - 1, path, kept_count)
    return kept_count + 1


@compile_internal
def _remove_kink(path: Array, n: int, work: Array) -> int:
    """Remove the vertex with the largest step, after no step succeeded; return the new vertex count.

    Subdivision then fills the gap smoothly.
    """
    kink_index = 1
    for i in range(2, n - 1):
        if abs(work[_STEP, i]) > abs(work[_STEP, kink_index]):
            kink_index = i
    for i in range(kink_index, n - 1):
        copy_vertex(path, i + 1, path, i)
    return max(n - 1, 2)


@compile_internal
def _compute_length(path: Array, n: int, vectors: Array) -> float:
    length = 0.0
    for i in range(1, n):
        length += compute_chord(path, i - 1, i, vectors, FIRST)
    return length
