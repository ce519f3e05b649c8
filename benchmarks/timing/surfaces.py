"""The rows that time Python calls on surfaces and small boxes."""

from functools import partial

from timing.calls import build_row
from timing.datasets import compute_candidates, sample_and_embed, sample_box, sample_points
from timing.discrepancies import (
    compute_affine_error,
    compute_eigen_residual,
    compute_max_difference,
    compute_neighbor_error,
    compute_procrustes_error,
    compute_trustworthiness_loss,
    skip_comparison,
)


def _build_isomap_rows():
    ours = ("embed", {"embedding": "isomap"})
    peers = {"scikit-learn": ("embed_sklearn", {"estimator": "Isomap"})}
    memory_check = {
        "extra_check": lambda ours, peer: ours.memory <= peer.memory / 2,
        "extra_requirement": ", half the memory",
    }
    for name, manifold in (("Swiss roll", "swiss_roll"), ("torus", "torus")):
        make_input = partial(sample_points, manifold=manifold)
        yield build_row(
            f"isomap-{manifold}",
            f"Isomap, {name}",
            15,
            make_input,
            10_000,
            ours,
            peers,
            compute_procrustes_error,
            1e-6,
            **memory_check,
        )
    for d in (3, 5, 10):
        make_input = partial(sample_box, dimension=d)
        yield build_row(
            f"isomap-box{d}",
            f"Isomap, box of dimension {d}",
            3,
            make_input,
            5000,
            ours,
            peers,
            compute_procrustes_error,
            1e-6,
        )


def _build_lle_rows():
    # scikit-learn's LTSA and Hessian LLE leave each patch's centre out, so they agree only roughly.
    for plugin, method, description, n, target, tolerance in (
        ("ltsa", "ltsa", "LTSA", 10_000, 15, 1e-2),
        ("hessian_lle", "hessian", "Hessian LLE", 10_000, 15, 1e-2),
        ("modified_lle", "modified", "Modified LLE", 10_000, 15, 1e-2),
        ("lle", "standard", "LLE", 10_000, 2, 1e-3),
        ("lle", "standard", "LLE", 100_000, 2, 1e-3),
    ):
        options = {"estimator": "LocallyLinearEmbedding", "method": method, "random_state": 0}
        ours = ("embed", {"embedding": plugin, "intrinsic_dim": 2})
        peers = {"scikit-learn": ("embed_sklearn", options)}
        yield build_row(
            f"{plugin}-{n:_}",
            description,
            target,
            sample_points,
            n,
            ours,
            peers,
            compute_affine_error,
            tolerance,
        )


def _build_spectral_rows():
    solvers = {"scikit-learn, ARPACK": ("arpack", 1e-7), "scikit-learn, AMG": ("amg", 1e-10)}
    # The settings that give the operator which embed_sklearn_spectral builds.
    stages = {"intrinsic_dim": 2, "neighbors": {"k": 15}, "kernel": {"floor": 0}}
    for plugin, description, alpha, parameters in (
        ("laplacian_eigenmaps", "Eigenmaps", 0, {}),
        ("diffusion_maps", "Diffusion maps", 1, {"normalization": "fixed"}),
    ):
        for dim in (2, 20):
            ours = ("embed", {"embedding": plugin, "dim": dim, **stages, **parameters})
            shared = {"k": 15, "dim": dim, "alpha": alpha}
            peers = {
                name: ("embed_sklearn_spectral", shared | {"eigen_solver": solver, "eigen_tol": tolerance})
                for name, (solver, tolerance) in solvers.items()
            }
            check = partial(compute_eigen_residual, k=15, alpha=alpha)
            yield build_row(
                f"{plugin}-{dim}",
                f"{description}, {dim} vectors",
                2,
                sample_points,
                100_000,
                ours,
                peers,
                check,
                1e-4,
            )


def _build_score_rows():
    peers = {"scikit-learn": ("score_sklearn", {}), "ZADU": ("score_zadu", {})}
    for columns, target in ((3, 15), (784, 3)):
        make_input = partial(sample_and_embed, ambient_dim=columns, noise=0.05)
        description = f"Trustworthiness with continuity, D={columns}"
        yield build_row(
            f"trust-{columns}",
            description,
            target,
            make_input,
            10_000,
            ("score", {}),
            peers,
            compute_max_difference,
            1e-9,
        )


def _build_rep_rows():
    peers = {"datafold": ("select_datafold", {"rows": 0})}
    sampled = {"datafold on 500 rows": ("select_datafold", {"rows": 500})}
    ours = ("select_eigenvectors", {"name": "residual"})
    yield build_row(
        "residual-all",
        "Residual selection",
        20,
        compute_candidates,
        5000,
        ours,
        peers,
        compute_max_difference,
        0,
    )
    yield build_row(
        "residual-sampled",
        "Residual selection",
        2,
        compute_candidates,
        5000,
        ours,
        sampled,
        compute_max_difference,
        0,
    )
    solve = {"our 20 eigenvectors": ("embed", {"embedding": "diffusion_maps", "dim": 20, "intrinsic_dim": 2})}
    for name in ("ies", "residual"):
        ours = ("select_eigenvectors", {"name": name})
        yield build_row(
            f"selection-{name}",
            f"`selection={name}`",
            0.5,
            compute_candidates,
            100_000,
            ours,
            solve,
            skip_comparison,
            0,
        )
    diffusion_map = {"the diffusion map": ("embed", {"embedding": "diffusion_maps", "intrinsic_dim": 2})}
    make_input = partial(sample_and_embed, method="diffusion_maps")
    yield build_row(
        "diagnose", "`diagnose`", 1, make_input, 100_000, ("diagnose", {}), diffusion_map, skip_comparison, 0
    )


def _build_library_rows():
    exact, lifted = ("search_neighbors", {"name": "knn"}), partial(sample_points, ambient_dim=784, noise=0.05)
    brute = {"scikit-learn": ("search_sklearn", {})}
    trees = brute | {"SciPy": ("search_scipy", {})}
    yield build_row(
        "knn-3",
        "Exact neighbours, D=3",
        1,
        sample_points,
        100_000,
        exact,
        trees,
        compute_neighbor_error,
        1e-6,
    )
    yield build_row(
        "knn-784", "Exact neighbours, D=784", 1, lifted, 20_000, exact, brute, compute_neighbor_error, 1e-6
    )
    ours, peers = ("search_neighbors", {"name": "nndescent"}), {"pynndescent": ("search_pynndescent", {})}
    make_input = partial(sample_box, dimension=12)
    yield build_row(
        "nndescent",
        "Approximate neighbours, d=12",
        1,
        make_input,
        50_000,
        ours,
        peers,
        compute_neighbor_error,
        0.1,
    )
    ours, peers = (
        ("embed", {"embedding": "tsne"}),
        {"openTSNE": ("embed_opentsne", {})},
    )
    yield build_row("tsne", "t-SNE", 1, sample_points, 5000, ours, peers, compute_trustworthiness_loss, 2e-3)
    ours, peers = ("embed", {"embedding": "umap"}), {"umap-learn": ("embed_umap", {})}
    yield build_row("umap", "UMAP", 1, sample_points, 10_000, ours, peers, compute_trustworthiness_loss, 2e-3)


ROWS = [
    *_build_isomap_rows(),
    *_build_lle_rows(),
    *_build_spectral_rows(),
    *_build_score_rows(),
    *_build_rep_rows(),
    *_build_library_rows(),
]
