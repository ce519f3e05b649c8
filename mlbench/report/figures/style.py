"""The style shared by all figures, and their rendering to files."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator
from PIL import Image

WIDTH = 7.0  # inches: the text width of a two-column paper, so that type is printed at its own size
DPI = 200
TEXT_COLOR, MUTED_COLOR, WARNING_COLOR = "#1c2024", "#6b7178", "#b4380a"
HOLLOW: dict[str, Any] = {"markerfacecolor": "white"}
DASHED: dict[str, Any] = {"color": TEXT_COLOR, "linestyle": (0, (3, 2)), "linewidth": 0.7}
# Okabe and Ito's colours, without the yellow. Markers keep the series distinct in greyscale.
_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#1c2024")
_MARKERS = ("o", "s", "^", "D", "v", "P", "X", "<", ">", "h", "p")
_RC_PARAMS = {
    "font.size": 7,
    "axes.titlesize": 7.5,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.titlepad": 5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": MUTED_COLOR,
    "axes.linewidth": 0.6,
    "axes.formatter.useoffset": False,
    "axes.labelcolor": TEXT_COLOR,
    "text.color": TEXT_COLOR,
    "text.parse_math": False,  # a `$` in a user's name is text
    "text.hinting": "no_hinting",
    "lines.linewidth": 1.0,
    "lines.markersize": 4,
    "lines.markeredgewidth": 0.8,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers reject Type 3 fonts
    **{
        f"{axis}tick.{key}": value
        for axis in "xy"
        for key, value in {
            "color": MUTED_COLOR,
            "labelcolor": TEXT_COLOR,
            "labelsize": 6.5,
            "major.size": 2.5,
            "major.width": 0.6,
        }.items()
    },
}


@dataclass(frozen=True)
class CaptionedFigure:
    figure: Figure
    kind: str  # its section of the page, and the first part of its file's name
    subject: str
    caption: str


@dataclass(frozen=True)
class RenderedFigure:
    kind: str
    subject: str
    caption: str
    inches: tuple[float, float]
    files: dict[str, bytes]  # by suffix: PDF and PNG for papers, and a lighter WebP for the page


@contextmanager
def use_report_style() -> Iterator[None]:
    """Apply the report's matplotlib settings, overriding the user's matplotlibrc."""
    with (
        matplotlib.style.context(["default", _RC_PARAMS]),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        warnings.filterwarnings("ignore", "Matplotlib currently does not support")
        yield


def render_figure(captioned: CaptionedFigure) -> RenderedFigure:
    figure = captioned.figure
    files = {suffix: io.BytesIO() for suffix in ("pdf", "png", "webp")}
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    image.save(files["png"], "png", dpi=(DPI, DPI), compress_level=3)
    image.save(files["webp"], "webp", quality=82, method=1)
    figure.savefig(files["pdf"], format="pdf", dpi=300, metadata={"CreationDate": None})
    width, height = figure.get_size_inches()
    contents = {suffix: file.getvalue() for suffix, file in files.items()}
    return RenderedFigure(captioned.kind, captioned.subject, captioned.caption, (width, height), contents)


def get_series_style(index: int) -> dict[str, Any]:
    """Return the color and marker of the series at `index`."""
    return {"color": _COLORS[index % len(_COLORS)], "marker": _MARKERS[index % len(_MARKERS)]}


def build_hollow_legend_entry() -> tuple[Line2D, str]:
    return Line2D(
        [], [], linestyle="", marker="o", color=MUTED_COLOR, **HOLLOW
    ), "hollow: collapsed or partial"


def wrap_text(text: str, inches: float, lines: int = 3) -> list[str]:
    """Wrap `text` to a width of `inches`, between words or else after an underscore."""
    width = int(inches * 17)
    words = [word if len(word) <= width else word.replace("_", "_ ") for word in text.split()]
    wrapped_lines = textwrap.wrap(
        " ".join(words), width, max_lines=lines, placeholder=" …", break_on_hyphens=False
    )
    return [line.replace("_ ", "_") for line in wrapped_lines]


def create_chart_grid(
    titles: Sequence[str], columns: int, x_label: str, y_label: str, legend: Sequence[tuple[Line2D, str]]
) -> tuple[Figure, list[Axes]]:
    """Create a grid of axes under a legend. Manual layout takes half the time of a layout engine."""
    columns = min(columns, len(titles))
    rows, cell = -(-len(titles) // columns), min(WIDTH / columns, 3.4)
    width = max(cell * columns, 3.4)
    cell = width / columns
    left, below, plot = 0.62 if y_label else 0.46, 0.42, min(0.56 * cell, 1.7)
    headings = ["\n".join(wrap_text(title, cell - left + 0.1)) for title in titles]
    above = 0.14 + 0.12 * (1 + max(heading.count("\n") for heading in headings))
    names = ["\n".join(wrap_text(label, width - 0.6)) for _, label in legend]
    max_length = max((len(line) for name in names for line in name.splitlines()), default=0)
    legend_columns = max(1, int(width / (0.55 + max_length / 17)))
    max_line_count = max((name.count("\n") + 1 for name in names), default=0)
    legend_height = -(-len(names) // legend_columns) * (0.05 + 0.11 * max_line_count) + 0.06
    height = legend_height + rows * (above + plot + below)

    figure = Figure((width, height), dpi=DPI)
    if legend:
        handles = [handle for handle, _ in legend]
        figure.legend(handles, names, loc="upper center", ncols=legend_columns, columnspacing=1.5)
    panels = []
    for index, heading in enumerate(headings):
        row, column = divmod(index, columns)
        bottom = (rows - 1 - row) * (above + plot + below) + below
        box = ((column * cell + left) / width, bottom / height, (cell - left - 0.12) / width, plot / height)
        axes = figure.add_axes(box, title=heading, xlabel=x_label, ylabel=y_label)
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        panels.append(axes)
    return figure, panels


def set_log_ticks(axis: Axis, low: float, high: float) -> None:
    """Label a logarithmic `axis` with plain numbers: the default labels need mathtext, which is off."""
    axis.set_major_locator(
        LogLocator(subs=(1,) if high > 100 * low else (1, 3) if high > 30 * low else (1, 2, 5))
    )
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_locator(NullLocator())
