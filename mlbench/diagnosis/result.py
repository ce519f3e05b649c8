"""A diagnosis, as numbers and in words."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from mlbench.diagnosis.findings import Region, get_localized_row_count
from mlbench.formatting import format_count, format_list
from mlbench.geometry.rep.neighborhoods import MIN_POINTS
from mlbench.geometry.rep.thresholds import OVERLAP_THRESHOLD, TEAR_THRESHOLD
from mlbench.validation import Array

_BORDERLINE = 0.3  # a fraction of the threshold, on either side
_MAX_LISTED = 8
_DIMENSION_TEMPLATES = {
    None: "dimension {}",
    "resolved": "dimension {} (estimated)",
    "approximate": "dimension about {} (estimated, counting noise)",
    "lower bound": "dimension at least {} (estimated, counting noise)",
}


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis:
    """What `diagnose` found. Coordinates count from 1, and rows from 0."""

    n: int  # distinct points
    intrinsic_dim: int
    estimated: bool  # whether `intrinsic_dim` is an estimate
    residuals: Array  # per coordinate, the fraction that those before it cannot predict
    collapsed: bool | None = None  # None if there are too few points
    rank: float | None = None  # the median of `local_rank`
    threshold: float = 0.0  # the rank below which a direction is lost
    rows: Array = field(default_factory=lambda: np.zeros(0, dtype=int))  # the rows judged
    local_rank: Array = field(default_factory=lambda: np.zeros(0))  # the rank score at each of them
    repeats: Mapping[int, tuple[int, ...]] = field(default_factory=dict)  # and what each is a function of
    constant: tuple[int, ...] = ()
    random: tuple[int, ...] = ()  # unrelated between neighbouring points
    region: Region | None = None  # where rank is lost, if one variable tells
    dimension_status: str | None = None  # of an estimate: "resolved", "approximate" or "lower bound"
    localized: tuple[int, ...] = ()  # a few rows hold most of their variance
    overlap_fraction: float | None = None
    tear_fraction: float | None = None
    overlap_rows: Array = field(default_factory=lambda: np.zeros(0, dtype=int))  # among `rows`
    tear_rows: Array = field(default_factory=lambda: np.zeros(0, dtype=int))  # among 4,096 to 20,000 rows

    @property
    def dim(self) -> int:
        return len(self.residuals)

    @property
    def lost_share(self) -> float | None:
        """The fraction of the judged rows at which rank is lost."""
        return float(np.mean(self.local_rank < self.threshold)) if len(self.rows) else None

    @property
    def overlapping(self) -> bool | None:
        """Whether distant regions are superimposed, as they often are in a collapsed embedding too."""
        return None if self.overlap_fraction is None else self.overlap_fraction > OVERLAP_THRESHOLD

    @property
    def torn(self) -> bool | None:
        """Whether neighbours in the data are far apart in the embedding."""
        return None if self.tear_fraction is None else self.tear_fraction > TEAR_THRESHOLD

    def as_dict(self) -> dict[str, Any]:
        """Return all fields and the summary, in JSON-serializable types."""
        return {
            "collapsed": self.collapsed,
            "overlapping": self.overlapping,
            "torn": self.torn,
            "overlap_fraction": self.overlap_fraction,
            "tear_fraction": self.tear_fraction,
            "rank": self.rank,
            "threshold": self.threshold or None,
            "n": self.n,
            "dim": self.dim,
            "intrinsic_dim": self.intrinsic_dim,
            "estimated": self.estimated,
            "dimension_status": self.dimension_status,
            "residuals": self.residuals.tolist(),
            "repeats": {str(k): list(sources) for k, sources in self.repeats.items()},
            "constant": list(self.constant),
            "random": list(self.random),
            "localized": list(self.localized),
            "lost_share": self.lost_share,
            "region": self.region and asdict(self.region) | {"ranges": list(map(list, self.region.ranges))},
            "summary": " ".join(self._format_paragraphs()),
            "rows": self.rows.tolist(),
            "local_rank": self.local_rank.tolist(),
            "overlap_rows": self.overlap_rows.tolist(),
            "tear_rows": self.tear_rows.tolist(),
        }

    def __repr__(self) -> str:
        return "\n".join(textwrap.fill(paragraph, 100) for paragraph in self._format_paragraphs())

    def _format_paragraphs(self) -> Iterator[str]:
        dimension = _DIMENSION_TEMPLATES[self.dimension_status].format(self.intrinsic_dim)
        yield self._format_verdict(dimension)
        if self.dim < self.intrinsic_dim:
            yield (
                f"dim={self.dim} is lower than the data's {dimension}, so some directions are left out "
                f"whatever the method. That is not REP: keeping them all takes dim={self.intrinsic_dim}."
            )
        yield from self._describe_coordinates()
        yield from self._describe_region()
        if self.torn:
            yield (
                f"Torn: {self.tear_fraction:.1%} of the points have a near neighbour that is far away in the "
                f"embedding, such as {_format_rows(self.tear_rows)}. A closed manifold must be cut to fit "
                "its own dimension; otherwise try more neighbours or a larger dim."
            )
        yield from self._generate_advice()

    def _format_verdict(self, dimension: str) -> str:
        if (rank := self.rank) is None:
            return (
                f"Cannot judge: the data is too sparse. The test needs {MIN_POINTS} distinct points, and it "
                f"has {self.n}."
            )
        sought = min(self.dim, self.intrinsic_dim)
        directions = "1 direction" if sought == 1 else f"{sought} independent directions"
        if self.collapsed:
            finding = "Collapsed: the embedding does not keep"
        elif self.overlapping:
            finding = "Overlapping, but not collapsed: locally, the embedding keeps"
        else:
            finding = "Not collapsed: the embedding keeps"
        text = (
            f"{finding} {directions} of data of {dimension}. Its rank score is {rank:.2f}, where 0 is a lost "
            f"direction, about 0.75 is perfect, and the threshold is {self.threshold:.2f}."
        )
        if abs(rank / self.threshold - 1) < _BORDERLINE:
            text += " This is borderline: one direction is weak, but present."
        if self.overlapping and not self.collapsed:
            text += (
                f" {self.overlap_fraction:.0%} of the nearest neighbours in the embedding are distant in the "
                f"data, for example at {_format_rows(self.overlap_rows)}."
            )
        return text

    def _describe_coordinates(self) -> Iterator[str]:
        groups: dict[tuple[int, ...], list[int]] = {}
        for k, sources in self.repeats.items():
            groups.setdefault(sources, []).append(k)
        for sources, repeats in list(groups.items())[:_MAX_LISTED]:
            residual = max(self.residuals[k - 1] for k in repeats)
            verb, bound = ("repeats", "") if len(repeats) == 1 else ("repeat", "at most ")
            yield (
                f"{_format_coordinates(repeats).capitalize()} {verb} {_format_coordinates(sources)} "
                f"(residual {bound}{residual:.2f})."
            )
        localized_rows = format_count(get_localized_row_count(self.n), "row")
        for indices, description in (
            (self.constant, "constant"),
            (self.random, "noise: neighbouring points disagree"),
            (self.localized, f"localised: over half of the variance is in {localized_rows}"),
        ):
            if indices:
                verb = "is" if len(indices) == 1 else "are"
                yield f"{_format_coordinates(indices).capitalize()} {verb} {description}."
        if self.collapsed and not (self.localized or groups or self.constant or self.random):
            yield "No coordinate repeats earlier ones, but together they vary in too few directions."

    def _describe_region(self) -> Iterator[str]:
        fraction = self.lost_share or 0.0
        start = f"Rank is lost at {fraction:.0%} of the {len(self.rows)} points judged"
        if fraction >= 0.9:
            yield f"{start}: all over the manifold."
        elif self.region is not None:
            ranges = format_list(
                (f"from {low:.3g} to {high:.3g}" for low, high in self.region.ranges), _MAX_LISTED
            )
            yield f"{start}, mostly where {self.region.variable} runs {ranges}."
        elif fraction >= 0.05:
            lowest = self.rows[np.argsort(self.local_rank, kind="stable")[:3]]
            yield f"{start}, in scattered places such as {_format_rows(np.sort(lowest))}."

    def _generate_advice(self) -> Iterator[str]:
        if self.collapsed is None:
            yield "Try more points."
        if self.localized:
            yield (
                "Outliers or a weakly connected group have captured a coordinate. Try more neighbours, a "
                "wider kernel, or removing the rows at its extremes."
            )
        if self.collapsed and (self.constant or self.random) and not self.repeats:
            yield "Try more neighbours, a wider kernel or another method, and check that the rows match."
        elif self.collapsed:
            opening = "This is" if self.repeats else "If the coordinates are eigenvectors, this is"
            yield (
                f"{opening} the Repeated Eigendirection Problem (REP): on a long, thin manifold, harmonics "
                "of the long direction come before the short one. Try selection=ies or selection=residual, "
                "with refinement=isometric to restore distances; a method that keeps distances, such as "
                "isomap; or a larger dim."
            )
        elif self.repeats:
            yield (
                "A coordinate that repeats others adds no information. If the coordinates are eigenvectors, "
                "selection=ies or selection=residual looks for independent ones; a lower dim may also do."
            )
        if self.overlapping and not self.collapsed:
            yield "To separate the overlapping regions, try a larger dim or another method."


def _format_rows(rows: Array) -> str:
    """Format up to three of `rows` as examples."""
    return f"rows {format_list(rows[:3])} (counting from 0)" if len(rows) else "scattered rows"


def _format_coordinates(numbers: Sequence[int]) -> str:
    return f"{'coordinates' if len(numbers) > 1 else 'coordinate'} {format_list(numbers, _MAX_LISTED)}"
