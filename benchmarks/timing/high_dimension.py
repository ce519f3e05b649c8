"""The rows that time Python calls on data of high intrinsic dimension, and on wide data."""

from functools import partial

import mlbench
from timing.calls import build_row
from timing.datasets import sample_box, sample_cells, sample_points
from timing.discrepancies import compute_affine_error, compute_neighbor_error, skip_comparison
from timing.implementations import K

# As (n, D). The other rows use the first and the last, where the search is least and most of the work.
CELL_SHAPES = ((20_000, 30), (20_000, 100), (70_000, 30), (70_000, 100))
MAX_EIGENMAPS_MULTIPLE = 10


def _sample_cells(n, column_count):
    return {"points": sample_cells(n, column_count)}


def _sample_and_embed_cells(n, column_count):
    points = sample_cells(n, column_count)
    return {"points": points, "coordinates": mlbench.embed(points, "diffusion_maps").coordinates}


def _build_cell_row(key, description, shape, target, ours, peers, discrepancy, tolerance, make_input):
    n, column_count = shape
    return build_row(
        f"cells-{key}-{column_count}-{n:_}",
        f"{description}, D={column_count}",
        target,
        partial(make_input, column_count=column_count),
        n,
        ours,
        peers,
        discrepancy,
        tolerance,
    )


def _build_cell_rows():
    ours, peers = ("search_neighbors", {"name": "knn"}), {"faiss": ("search_faiss", {})}
    for shape in CELL_SHAPES:
        # faiss computes in single precision, so it exchanges a few nearly tied neighbours.
        yield _build_cell_row(
            "knn", "Exact neighbours", shape, 2, ours, peers, compute_neighbor_error, 1e-4, _sample_cells
        )
    for key, description, options, alpha, discrepancy in (
        ("eigenmaps", "Eigenmaps", {"embedding": "laplacian_eigenmaps"}, 0, compute_affine_error),
        (
            "diffusion_maps-fixed",
            "Diffusion maps, fixed normalisation",
            {"embedding": "diffusion_maps", "normalization": "fixed"},
            1,
            compute_affine_error,
        ),
        ("diffusion_maps", "Diffusion maps", {"embedding": "diffusion_maps"}, 1, skip_comparison),
    ):
        ours = ("embed", options | {"neighbors": {"k": K}})
        peers = {"faiss, `eigsh`": ("embed_faiss", {"alpha": alpha})}
        for shape in (CELL_SHAPES[0], CELL_SHAPES[-1]):
            yield _build_cell_row(key, description, shape, 2, ours, peers, discrepancy, 1e-3, _sample_cells)
    ours, peers = ("score_defaults", {}), {"the embedding by faiss, `eigsh`": ("embed_faiss", {"alpha": 1})}
    for shape in (CELL_SHAPES[0], CELL_SHAPES[-1]):
        yield _build_cell_row(
            "scores", "The default scores", shape, 1, ours, peers, skip_comparison, 0, _sample_and_embed_cells
        )


def _build_relative_row(key, description, make_input, n, options, target, **row_options):
    """Build a row whose peer is our Laplacian eigenmaps, on the same points."""
    peers = {"our eigenmaps": ("embed", {"embedding": "laplacian_eigenmaps"})}
    ours = ("embed", options)
    return build_row(key, description, target, make_input, n, ours, peers, skip_comparison, 0, **row_options)


def _build_box_rows():
    for plugin, description in (("ltsa", "LTSA"), ("hessian_lle", "Hessian LLE")):
        for n in (20_000, 50_000):
            yield _build_relative_row(
                f"box-{plugin}-{n:_}",
                f"{description}, box of dimension 5",
                partial(sample_box, dimension=5),
                n,
                {"embedding": plugin, "intrinsic_dim": 5},
                1 / MAX_EIGENMAPS_MULTIPLE,
            )
    yield _build_relative_row(
        "box-lle",
        "LLE, box of dimension 10",
        partial(sample_box, dimension=10),
        20_000,
        {"embedding": "lle", "intrinsic_dim": 10},
        0,
        extra_check=lambda ours, peer: ours.memory < 1.5e9,
        extra_requirement=", under 1.5 GB",
    )


def _build_wide_rows():
    make_input = partial(sample_points, manifold="s_curve", ambient_dim=784, lift="fourier", noise=0.02 / 28)
    for kind, names, embedding in (
        ("denoise", ("local_pca", "multiscale_pca", "scms"), "pca"),
        ("refinement", ("isometric", "riemannian"), "landmark_isomap"),
    ):
        for name in names:
            yield _build_relative_row(
                f"wide-{name}",
                f"`{kind}={name} embedding={embedding}`, D=784",
                make_input,
                50_000,
                {"embedding": embedding, kind: name, "intrinsic_dim": 2},
                1 / MAX_EIGENMAPS_MULTIPLE,
            )


ROWS = [*_build_cell_rows(), *_build_box_rows(), *_build_wide_rows()]
