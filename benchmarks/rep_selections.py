"""How often each selection gives a full-rank diffusion map, and what selecting and diagnosing cost.

    python benchmarks/rep_selections.py [--seeds 20] [--first-seed 0]
    python benchmarks/rep_selections.py --time [--n 100000]

The selections' constants were fixed on seeds from 100 up.
"""

import argparse
import statistics
import sys
import time

import mlbench
from mlbench_plugins.selections.ies import ies
from mlbench_plugins.selections.residual import residual

SELECTIONS = ("ies", "residual")
UNCOLLAPSED_STRIP = {"name": "strip", "aspect": 1.5}
MANIFOLDS = [
    UNCOLLAPSED_STRIP,
    *({"name": "strip", "aspect": aspect} for aspect in (2.5, 4.5, 8.5, 16.5)),
    {"name": "torus", "major_radius": 6, "minor_radius": 1},
]


def measure_success_rates(seeds, n):
    print("| Manifold | Selection | Full rank | Lowest `rep_rank` | Last index chosen |")
    print("|---|---|---|---|---|")
    passed = True
    for manifold in MANIFOLDS:
        samples = [mlbench.sample(manifold, n=n, seed=seed) for seed in seeds]
        for selection in SELECTIONS:
            results = [mlbench.embed(data, "diffusion_maps", selection=selection) for data in samples]
            scores = [mlbench.score(*pair, ["rep"]) for pair in zip(samples, results, strict=True)]
            full_rank_count = sum(not score["rep_collapsed"] for score in scores)
            last = [result.selected[-1] for result in results]
            passed &= full_rank_count >= 0.95 * len(seeds) and (
                manifold is not UNCOLLAPSED_STRIP or max(last) == 2
            )
            name = " ".join(str(value) for value in manifold.values())
            lowest = min(score["rep_rank"] for score in scores)
            cells = (name, selection, f"{full_rank_count}/{len(seeds)}", f"{lowest:.2f}")
            print(f"| {' | '.join(cells)} | {min(last)} to {max(last)} |")
    return passed


def measure_cpu_seconds(function):
    """Return the median CPU time of three calls, after one that compiles."""
    function()
    times = []
    for _ in range(3):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return statistics.median(times)


def measure_costs(n):
    data, inputs = mlbench.sample("strip", n=n, aspect=4.5), {}

    @mlbench.selection
    def first(eigenvalues, eigenvectors, distances, graph, dim):
        inputs.update(eigenvalues=eigenvalues, eigenvectors=eigenvectors, distances=distances, graph=graph)
        return list(range(1, dim + 1))

    @mlbench.embedding
    def unsolved(points, affinity, dim):
        return points[:, :dim]

    plain = mlbench.embed(data.points, "diffusion_maps")
    diffusion = measure_cpu_seconds(lambda: mlbench.embed(data.points, "diffusion_maps"))
    solve = measure_cpu_seconds(lambda: mlbench.embed(data, "diffusion_maps", selection="first"))
    solve -= measure_cpu_seconds(lambda: mlbench.embed(data, "unsolved"))
    rows = [
        ("`diagnose`", lambda: mlbench.diagnose(data.points, plain), "the diffusion map", diffusion, 1),
        ("`ies`", lambda: ies(**inputs, dim=2, intrinsic_dim=2), "its eigensolve", solve, 2),
        (
            "`residual`",
            lambda: residual(inputs["eigenvectors"], inputs["distances"], inputs["graph"], 2, 2),
            "its eigensolve",
            solve,
            2,
        ),
    ]
    print("| Task | CPU seconds | Baseline | CPU seconds | Baseline / task |\n|---|---|---|---|---|")
    passed = True
    for name, function, baseline_name, reference, max_ratio in rows:
        ours = measure_cpu_seconds(function)
        passed &= ours <= max_ratio * reference
        print(f"| {name} | {ours:.3f} | {baseline_name} | {reference:.3f} | {reference / ours:.2f} |")
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--time", action="store_true", help="measure CPU time instead of success rates")
    parser.add_argument("--n", type=int, help="4,000 by default, or 100,000 with --time")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    passed = (
        measure_costs(options.n or 100_000)
        if options.time
        else measure_success_rates(seeds, options.n or 4000)
    )
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
