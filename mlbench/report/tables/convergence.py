"""The table of convergence rates."""

import math
from collections.abc import Sequence

from mlbench.report.analysis.convergence import ConvergencePanel
from mlbench.report.analysis.qualifiers import ESTIMATE, build_qualifier_record, format_symbols
from mlbench.report.tables.model import Cell, Column, ReportTable

FIT_NOTE = (
    "The slope is that of log(mean score) against log(n), by least squares, ± half its 95% interval over "
    "seeds. It describes this range of n, not the limit."
)


def build_convergence_table(panels: Sequence[ConvergencePanel]) -> ReportTable:
    columns = [Column(title, "text") for title in ("Data set", "Score", "Method", "n")]
    columns += [Column("Seeds"), Column("Slope")]
    caption = "How fast each error falls with the sample size."
    table = ReportTable("convergence", "Convergence rates", caption, columns, notes=[FIT_NOTE])
    for panel in panels:
        table.breaks.add(len(table.rows))
        for rate in panel.rates:
            slope, _, half_width = rate.fit
            counts = {
                **rate.qualifier_counts,
                **({ESTIMATE: 1} if panel.board.is_estimate(panel.score) else {}),
            }
            table.rows.append(
                [
                    Cell(panel.label),
                    Cell(panel.board.format_title(panel.score)),
                    Cell(rate.method, marks=format_symbols(counts)),
                    Cell(f"{min(rate.settings):,} to {max(rate.settings):,}"),
                    Cell(str(rate.seed_count), rate.seed_count),
                    Cell(f"{slope:z.3f}", slope, "" if math.isnan(half_width) else f"{half_width:.3f}"),
                ]
            )
            table.records.append(
                {
                    "data_set": panel.label,
                    "score": panel.score,
                    "method": rate.method,
                    "n_min": min(rate.settings),
                    "n_max": max(rate.settings),
                    "sizes": len(rate.settings),
                    "seeds": rate.seed_count,
                    "slope": slope,
                    "slope_low": slope - half_width,
                    "slope_high": slope + half_width,
                }
                | build_qualifier_record(counts, sum(setting.ok_count for setting in rate.settings.values()))
            )
    table.breaks.discard(0)
    return table
