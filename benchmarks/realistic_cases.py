"""Data that resembles real data, with embeddings whose verdict follows from their construction."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

IMAGE_SIZE = 24
FAMILIES = ("translation", "rotation", "sliding", "rotation and translation", "heavy noise", "clusters")
# Each shape is a union of bars: (x, y, half length, half width, angle), in units of the image's side.
CALIBRATION_SHAPES = {
    "L": [(0, -0.08, 0.14, 0.04, 0), (-0.1, 0.02, 0.04, 0.14, 0)],
    "hammer": [(0, 0, 0.16, 0.03, 0), (0.11, 0, 0.05, 0.09, 0)],
}
EVALUATION_SHAPES = {
    "T": [(0, 0.09, 0.14, 0.04, 0), (0, -0.02, 0.04, 0.14, 0)],
    "arrow": [(0, 0, 0.16, 0.03, 0), (0.09, 0.05, 0.08, 0.03, -0.8), (0.09, -0.05, 0.08, 0.03, 0.8)],
    "flag": [(-0.08, 0, 0.025, 0.16, 0), (0.02, 0.08, 0.1, 0.07, 0)],
}


@dataclass(frozen=True)
class Sample:
    """Points, and the latent variables that generated them."""

    family: str
    description: str
    points: np.ndarray  # n x D
    latent: np.ndarray  # n x d, each from 0 to 1
    periodic: bool  # whether the first latent variable is an angle
    cluster_indices: np.ndarray  # n


def render_images(bars, x, y, angle):
    """Return one flattened image of the shape for each position and angle."""
    columns, rows = (axis.ravel() for axis in np.meshgrid(*[np.linspace(-0.5, 0.5, IMAGE_SIZE)] * 2))
    pixels = (columns + 1j * rows - (x + 1j * y)[:, None]) * np.exp(-1j * angle)[:, None]
    distances = np.inf
    for center_x, center_y, half_length, half_width, bar_angle in bars:
        local = (pixels - complex(center_x, center_y)) * np.exp(-1j * bar_angle)
        distances = np.minimum(
            distances, np.maximum(abs(local.real) - half_length, abs(local.imag) - half_width)
        )
    return 0.5 - 0.5 * np.tanh(distances * IMAGE_SIZE)


def generate_sample(seed, shapes, max_n=2000):
    """Return a sample of the family that `seed` selects."""
    rng = np.random.default_rng(seed)
    family = FAMILIES[seed % len(FAMILIES)]
    min_n = {"rotation and translation": 300, "heavy noise": 200, "clusters": 300}.get(family, 70)
    n = round(np.exp(rng.uniform(np.log(min_n), np.log(max_n))))
    u, v = latent = rng.random((2, n))
    zeros, periodic = np.zeros(n), family.startswith("rotation")
    cluster_indices = np.zeros(n, dtype=int)
    if family in ("rotation", "sliding"):
        # Video frames are evenly spaced, up to jitter.
        u = (rng.permutation(n) + rng.uniform(0.2, 0.8, n)) / n
        latent = u[None]
    if family == "heavy noise":
        aspect, column_count = rng.uniform(1.5, 5), int(rng.integers(200, 600))
        name = str(rng.choice(["strip", "arc", "cylinder", "circle"]))
        periodic = name in ("cylinder", "circle")
        turn = 2 * np.pi if periodic else np.pi
        curve = aspect / np.pi * np.exp(1j * turn * u)
        clean = np.column_stack([aspect * u, v] if name == "strip" else [curve.real, curve.imag, v])
        if name == "circle":
            clean, latent = clean[:, :2], u[None]
        # The noise vector is 0.7 to 3 times as long as the short side.
        noise = rng.uniform(0.03, 0.12)
        points = clean @ np.linalg.qr(rng.normal(size=(column_count, clean.shape[1]))).Q.T
    elif family == "clusters":
        cluster_count, aspect, noise = int(rng.integers(2, 6)), rng.uniform(1, 3), rng.uniform(0.005, 0.04)
        name, cluster_indices = f"{cluster_count} sheets", rng.integers(cluster_count, size=n)
        frames = np.linalg.qr(rng.normal(size=(cluster_count, 60, 4))).Q
        features = np.column_stack([aspect * u, v, 0.3 * np.sin(3 * u), np.full(n, 6)])
        points = np.einsum("nij,nj->ni", frames[cluster_indices], features)
    else:
        name, noise = str(rng.choice(list(shapes))), float(rng.choice([0, rng.uniform(0.02, 0.2)]))
        pose = {
            "translation": (0.55 * (u - 0.5), rng.uniform(0.2, 0.5) * (v - 0.5), zeros),
            "rotation": (zeros, zeros, 2 * np.pi * u),
            "sliding": (0.55 * (u - 0.5), 0.2 * np.sin(4 * u), 1.5 * u),
            "rotation and translation": (rng.uniform(0.25, 0.5) * (v - 0.5), zeros, 2 * np.pi * u),
        }[family]
        points = render_images(shapes[name], *pose)
    points = points + noise * rng.normal(size=points.shape)
    description = f"seed {seed}, {family}, {name}, n={n}, D={points.shape[1]}, noise {noise:.2f}"
    return Sample(family, description, points, latent.T, periodic, cluster_indices)


def generate_embeddings(sample, seed) -> Iterator[tuple[str, np.ndarray, str]]:
    """Yield each embedding's kind, its coordinates, and `healthy`, `collapsed` or `overlapping`."""
    rng = np.random.default_rng([seed, 1])
    u, v = sample.latent[:, 0], sample.latent[:, -1]
    n, order = len(u), int(rng.integers(2, 4))
    ring, noise = np.exp(2j * np.pi * u), rng.normal(size=n)
    harmonic = (u - 0.5) ** 2 if rng.random() < 0.5 else np.cos(order * np.pi * u)
    is_curve = sample.latent.shape[1] == 1
    if is_curve and sample.periodic:
        flower = ring * (1 + 0.3 * np.cos(2 * np.pi * (order + 1) * u))
        cases = [
            ("chart", [ring.real, ring.imag], "healthy"),
            ("warp", [flower.real, flower.imag], "healthy"),
            ("extra harmonic", [ring.real, ring.imag, (ring**order).real], "healthy"),
            ("fold", [(ring**2).real, (ring**2).imag], "overlapping"),
            ("noise", [noise, rng.normal(size=n)], "collapsed"),
        ]
    elif is_curve:
        spiral = (0.5 + u) * ring * np.exp(2j * u)
        cases = [
            ("chart", [u], "healthy"),
            ("warp", [spiral.real, spiral.imag], "healthy"),
            ("extra harmonic", [np.cos(np.pi * u), harmonic], "healthy"),
            ("fold", [abs(u - 0.5)], "overlapping"),
            ("noise", [noise, rng.normal(size=n)], "collapsed"),
        ]
    elif sample.periodic:
        annulus, folded = ring * (1 + rng.uniform(0.5, 2) * v), [ring.real, v]
        cases = [
            ("chart", [ring.real, ring.imag, v], "healthy"),
            ("warp", [annulus.real, annulus.imag], "healthy"),
            ("fold", folded, "overlapping"),
            ("harmonic", [ring.real, ring.imag, (ring**order).real], "collapsed"),
            ("noise", [ring.real, ring.imag, noise], "collapsed"),
        ]
    else:
        offset = 3.0 * sample.cluster_indices
        fan = (1 + v) * np.exp(4j * u)
        warps = [[u + offset, v + np.sin(rng.uniform(3, 8) * u)], [fan.real + 2 * offset, fan.imag]]
        cases = [
            ("chart", [u + offset, v], "healthy"),
            ("warp", warps[rng.integers(2)], "healthy"),
            ("fold", [u, v] if offset.any() else [abs(u - 0.5), v], "overlapping"),
            ("harmonic", [u + offset, harmonic], "collapsed"),
            ("noise", [u + offset, noise], "collapsed"),
        ]
    for kind, columns, verdict in cases:
        coordinates = np.column_stack(columns)
        if rng.random() < 0.5:  # no method's output is exact
            coordinates = coordinates + 0.003 * rng.normal(size=coordinates.shape) * np.minimum(
                coordinates.std(0), 1
            )
        if rng.random() < 0.5:
            coordinates = coordinates @ rng.normal(size=(len(columns), len(columns)))
        yield kind, coordinates, verdict
