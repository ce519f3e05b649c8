"""LaTeX tables for booktabs and graphicx. The output is ASCII, so it works with any engine and encoding."""

import math
import re
import textwrap
import unicodedata
from collections.abc import Sequence
from itertools import batched, groupby

from mlbench.report.formatting import strip_control_characters
from mlbench.report.tables.model import Cell, Column, ReportTable

MAX_TABULAR_LINES = 40  # a longer table breaks across pages
_SYMBOLS = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    # After `\\`, a bracket or a star would be read as its argument.
    **{character: f"{{{character}}}" for character in "[]*`"},
    **{character: f"${character}$" for character in "<>|"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    '"': r"\texttt{\char34}",
    "ß": r"\ss{}",
    "ø": r"\o{}",
    "ł": r"\l{}",
    "–": r"\textendash{}",
    "½": r"$\frac{1}{2}$",
    "Σ": r"$\Sigma$",
    "√": r"$\surd$",
    "’": "'",
    "±": r"$\pm$",
    "×": r"$\times$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
}
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)
_MARKS = {"†": r"\dagger", "‡": r"\ddagger", "*": "*", "§": r"\mathsection", "¶": r"\mathparagraph"}
_NUMBER = re.compile(r"(-?[\d.]+)(?:e(-?\d+))?")
_ARROWS = {"lower": r" $\downarrow$", "higher": r" $\uparrow$", None: ""}
_PROSE_WIDTH = 0.32  # of the line
_LINE_LENGTH = 70  # characters, in a portrait article
_BEGIN_FIT = r"\noindent\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
_INTERVAL_NOTE = "± is half the 95% interval over seeds."
_BREAK_POINT = re.compile(r"(\\_|[=/,])(?=\S)")


def escape_latex(text: str) -> str:
    escaped = "".join(map(_escape_character, unicodedata.normalize("NFC", strip_control_characters(text))))
    return escaped.replace("--", "-{}-").replace("--", "-{}-")


def format_table(table: ReportTable) -> str:
    """Format `table` for `\\input` within a paper's float, at most `\\linewidth` wide.

    The caption is a comment. A wider table is scaled down. A table with fixed column widths is not
    scaled, and becomes a longtable if it is long; any other long table is split into several tabulars.
    """
    printed = [index for index, column in enumerate(table.columns) if column.printed]
    columns = [table.columns[index] for index in printed]
    layout = "".join(map(_format_column_type, columns))
    titles = " & ".join(map(_format_heading, columns)) + r" \\"
    header = [r"\toprule", *_format_group_headings(columns), titles, r"\midrule"]
    footnotes = [
        rf"\multicolumn{{{len(columns)}}}{{l}}{{\footnotesize {line}}} \\"
        for line in _format_footnotes(table, printed)
    ]
    is_scaled = not columns[0].width
    environment = "tabular"
    if not is_scaled and _is_long(table):
        environment = "longtable"
        header.append(r"\endhead")

    row_indices = range(len(table.rows))
    lines = [f"% {escape_latex(table.title)}. {escape_latex(table.caption)}"]
    for chunk in batched(row_indices, MAX_TABULAR_LINES if is_scaled else len(row_indices), strict=False):
        body = [rf"\begin{{{environment}}}{{{layout}}}", *header]
        for row_index in chunk:
            if row_index in table.breaks and row_index != chunk[0]:
                body.append(r"\midrule")
            row = table.rows[row_index]
            body.append(
                " & ".join(_format_cell(row[index], table.columns[index]) for index in printed) + r" \\"
            )
        is_last = chunk[-1] == row_indices[-1]
        body += [r"\bottomrule", *(footnotes if is_last else []), rf"\end{{{environment}}}%"]
        lines += [_BEGIN_FIT, *body, "}%"] if is_scaled else [r"\noindent", *body]
        if not is_last:
            lines.append(r"\par\medskip")
    return "\n".join([*lines, ""])


def format_caption(caption: str) -> str:
    """Return a figure's caption, for `\\input` within its float."""
    return f"\\caption{{{escape_latex(caption)}}}\n"


def format_document(tables: Sequence[tuple[str, ReportTable, str]]) -> str:
    """Return a document that inputs all `tables`, each given as (study name, table, file name)."""
    lines = [
        r"\documentclass{article}",
        r"\usepackage[landscape,margin=15mm]{geometry}",
        r"\usepackage{booktabs,graphicx,longtable}",
        r"\setlength{\parindent}{0pt}",
        r"\begin{document}\footnotesize\raggedright",
    ]
    for study, table, file in tables:
        lines.append(rf"\subsection*{{{escape_latex(study)}: {escape_latex(table.title)}}}")
        lines += [rf"{escape_latex(table.caption)}\par\nopagebreak\medskip", rf"\input{{{file}}}", ""]
    return "\n".join([*lines, r"\end{document}", ""])


def _is_long(table: ReportTable) -> bool:
    widths = [_LINE_LENGTH * column.width if column.width else math.inf for column in table.columns]
    line_count = sum(
        max(1 + int(1.2 * len(cell.text) / width) for cell, width in zip(row, widths, strict=True))
        for row in table.rows
    )
    return line_count > MAX_TABULAR_LINES


def _format_column_type(column: Column) -> str:
    if column.width:
        return rf"p{{\dimexpr{column.width}\linewidth-2\tabcolsep-0.1pt\relax}}"
    return {"number": "r", "text": "l", "prose": rf"p{{{_PROSE_WIDTH}\linewidth}}"}[column.kind]


def _format_group_headings(columns: Sequence[Column]) -> list[str]:
    headings, rules, start = [], [], 1
    for group, members in groupby(column.group for column in columns):
        span = len(list(members))
        headings.append(rf"\multicolumn{{{span}}}{{c}}{{{escape_latex(group)}}}")
        if group:
            rules.append(rf"\cmidrule(lr){{{start}-{start + span - 1}}}")
        start += span
    return [" & ".join(headings) + r" \\", "".join(rules)] if rules else []


def _format_footnotes(table: ReportTable, printed_indices: Sequence[int]) -> list[str]:
    """Return the footnotes, wrapped to about the table's width: a longer line would widen the table."""
    table_length = sum(
        2 + max(len(row[index].text) + len(row[index].interval) for row in table.rows)
        for index in printed_indices
        if table.columns[index].kind != "prose"
    )
    has_intervals = any(row[index].interval for row in table.rows for index in printed_indices)
    notes = [_INTERVAL_NOTE, *table.notes] if has_intervals else table.notes
    lines = []
    for mark, text in [*table.footnotes.items(), *(("", note) for note in notes)]:
        first, *rest = textwrap.wrap(text, max(_LINE_LENGTH, table_length), break_on_hyphens=False)
        lines += [
            _format_marks(mark) + escape_latex(first),
            *(rf"\quad {escape_latex(line)}" for line in rest),
        ]
    return lines


def _escape_character(character: str) -> str:
    if character in _SYMBOLS or character.isascii():
        return _SYMBOLS.get(character, character)
    parts = unicodedata.normalize("NFD", character)
    base, accent = parts[0], parts[1:]
    if base.isascii() and base.isalpha() and accent in _ACCENTS:
        return f"\\{_ACCENTS[accent]}{{{base}}}"
    script = {"<sub>": "_", "<super>": "^"}.get(unicodedata.decomposition(character).partition(" ")[0])
    if script and (letter := unicodedata.normalize("NFKD", character)).isascii() and letter.isalnum():
        return f"${script}{{{letter}}}$"
    if "α" <= character <= "ω" and character not in "ος":
        return f"$\\{unicodedata.name(character).split()[-1].lower().replace('lamda', 'lambda')}$"
    return f"{{[}}U+{ord(character):04X}{{]}}"


def _format_paragraph(text: str) -> str:
    """Return ragged-right text that may break inside identifiers, for a narrow column."""
    return r"\rightskip=0pt plus 1fil\relax " + _BREAK_POINT.sub(r"\1\\allowbreak{}", escape_latex(text))


def _format_heading(column: Column) -> str:
    if column.width:
        return _format_paragraph(column.title)
    return escape_latex(column.title) + _format_marks(column.marks) + _ARROWS[column.better]


def _format_cell(cell: Cell, column: Column) -> str:
    if column.width:
        return _format_paragraph(cell.text)
    bold = cell.style == "best"
    if column.kind == "number" and _NUMBER.fullmatch(cell.text):
        value = rf"\mathbf{{{_format_number(cell.text)}}}" if bold else _format_number(cell.text)
        text = rf"${value} \pm {_format_number(cell.interval)}$" if cell.interval else f"${value}$"
    elif cell.text:
        text = rf"\textbf{{{escape_latex(cell.text)}}}" if bold else escape_latex(cell.text)
    else:
        text = "--"
    text += f" ({escape_latex(cell.remark)})" if cell.remark else ""
    hanging = column.kind == "number" and len(cell.marks) == 1  # so that the digits stay aligned
    return text + (rf"\rlap{{{_format_marks(cell.marks)}}}" if hanging else _format_marks(cell.marks))


def _format_number(text: str) -> str:
    mantissa, _, exponent = text.partition("e")
    return rf"{mantissa}{{\times}}10^{{{exponent}}}" if exponent else mantissa


def _format_marks(marks: str) -> str:
    symbols = ",".join(_MARKS.get(mark, rf"\mathrm{{{mark}}}") for mark in marks)
    return f"$^{{{symbols}}}$" if marks else ""
