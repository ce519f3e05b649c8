import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import mlbench

POINTS = np.array([[0.5, -1250.25, 3], [1.75, 2.5, 4000], [-2.125, 0.001, -5], [4.0, 7.5, 6]])
ROWS = "0.5,-1250.25,3\n1.75,2.5,4000\n-2.125,0.001,-5\n4.0,7.5,6\n"
CLEAN = "x,y,z\n" + ROWS
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def transform_lines(edit, text=CLEAN):
    return "".join(edit(number, line) + "\n" for number, line in enumerate(text.splitlines()))


def quote_cells(line):
    return ",".join(f'"{cell}"' for cell in line.split(","))


@pytest.fixture
def read_csv(tmp_path):
    def read_csv(text, **options):
        path = tmp_path / "data.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return mlbench.sample("file", path=path, **options)

    return read_csv


EQUIVALENT_FILES = {
    "clean": CLEAN,
    "no header": ROWS,
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " "),
    "aligned": transform_lines(lambda _, line: "  " + line.replace(",", "   ") + " "),
    "tabs and spaces": ROWS.replace(",-", " -").replace(",", "\t"),
    "comma and space": CLEAN.replace(",", ", "),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "decimal commas, no header": GERMAN.partition("\n")[2],
    "decimal commas and tabs": GERMAN.replace(";", "\t"),
    "decimal commas and spaces": GERMAN.replace(";", " "),
    "decimal commas in quotes": transform_lines(lambda _, line: '"' + line.replace(";", '","') + '"', GERMAN),
    "byte-order mark": "\ufeff" + CLEAN,
    "byte-order mark, no header": "\ufeff" + ROWS,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n \n,,\n"),
    "title": "Run 3, second try\n\n" + CLEAN,
    "title, no header": "Results\n" + ROWS,
    "title of three words": "My three columns\n" + CLEAN.replace(",", " "),
    "padded title": "Results,,\nSamples,4,\n,,\n" + CLEAN,
    "padded title, no header": "Results,,\n" + ROWS,
    "separator line": "sep=;\n" + GERMAN,
    "comments": '# made on 2020-01-01, 5" disk\n#1,2,3\n' + CLEAN + "# end\n",
    "many comments": "# a line\n" * 500 + CLEAN,
    "units": CLEAN.replace("z\n", "z\nmm,mm,s\n"),
    "rule": CLEAN.replace("z\n", "z\n-----------\n"),
    "quotes": transform_lines(lambda _, line: quote_cells(line)),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators on the data": "x,y,z\n" + ROWS.replace("\n", ",\n"),
    "trailing separator on the header": "x,y,z,\n" + ROWS,
    "pandas' index": transform_lines(lambda index, line: f"{['', 7, 2, 2, 5][index]},{line}"),
    "pandas' index of mixed labels": transform_lines(
        lambda index, line: f"{['', 1, 2, 3, 'X'][index]},{line}"
    ),
    "pandas' index saved again": transform_lines(lambda index, line: f"{index or 'Unnamed: 0'},{line}"),
    "pandas' index and names": transform_lines(
        lambda index, line: f"{index - 1},{line}" if index else ",0,1,2"
    ),
    "pandas' names": "0,1,2\n" + ROWS,
    "R's write.csv": transform_lines(
        lambda index, line: f'"{index or ""}",{line if index else quote_cells(line)}'
    ),
    "R's write.table": transform_lines(
        lambda index, line: f'"{index}",{line}' if index else quote_cells(line)
    ).replace(",", " "),
    "an id": transform_lines(lambda index, line: f"{index * index or 'sample_id'},{line}"),
    "labels": transform_lines(lambda index, line: f"{line},big cat" if index else f"{line},kind"),
    "notes on some rows": CLEAN.replace("z", "z,note").replace("4000", "4000,odd"),
    "labels first, no header": transform_lines(lambda _, line: f"cat,{line}", ROWS),
    "labels with numbers and tabs": transform_lines(lambda index, line: f"run {index},{line}", ROWS).replace(
        ",", "\t"
    ),
    "labels with separators": transform_lines(lambda _, line: f'{line},"a; b, ""c""\nd"'),
    "colours": transform_lines(lambda index, line: f"#ff00aa,{line}" if index else f"colour,{line}"),
    "dates": transform_lines(lambda index, line: f"2020-01-0{index},{line}" if index else f"day,{line}"),
    "true and false": transform_lines(lambda index, line: f"{line},{index > 2}" if index else f"{line},flag"),
    "spellings": CLEAN.replace("-", "−").replace("0.001", "1D-3").replace("7.5", "+7.5").replace("0.5", ".5"),
    "thousands": CLEAN.replace("-1250.25", '"-1,250.25"').replace("4000", '"4,000"'),
    "thousands points": GERMAN.replace("1250", "1.250").replace("4000", "4.000"),
    "thousands spaces": GERMAN.replace("1250", "1\u00a0250").replace("4000", "4 000"),
}


@pytest.mark.parametrize("form", EQUIVALENT_FILES)
def test_equivalent_dialects_give_equal_points(read_csv, form):
    assert np.array_equal(read_csv(EQUIVALENT_FILES[form]).points, POINTS)


@pytest.mark.parametrize(
    "form", ["spaces", "aligned", "decimal commas", "quotes", "blank rows", "labels", "CRLF"]
)
def test_dialect_applies_beyond_the_head(read_csv, form):
    header, _, rows = EQUIVALENT_FILES[form].lstrip("\n").partition("\n")
    text = f"{header}\n{rows * 100}# more\n\ufeff{rows * 100}".rstrip()
    assert np.array_equal(read_csv(text).points, np.tile(POINTS, (200, 1)))


INVALID_FILES = {
    r"line 3 \(data row 2\), column y, is empty": CLEAN.replace("2.5", ""),
    r"line 5 \(data row 2\), column y, contains 'abc'": "# note\n\n" + CLEAN.replace("2.5", "abc"),
    r"line 2 .*column x, contains 'NA'": CLEAN.replace("0.5", "NA"),
    r"line 2 .*column x, contains '#N/A'": CLEAN.replace("0.5", "#N/A"),
    r"line 2 .*column x, contains 'NaN'": CLEAN.replace("0.5", "nan"),
    r"line 5 .*column y, contains 'infinity'": CLEAN.replace("7.5", "-inf"),
    r"line 1 .*column 0, is empty": ROWS.replace("0.5", ""),
    r"line 1 .*column 1, contains 'abc'.*header=true": ROWS.replace("-1250.25", "abc"),
    r"line 1 has 2 cells": ROWS.replace(",3\n", "\n"),
    r"line 2 .*contains 'NA'": CLEAN.replace("0.5,-1250.25,3", "NA,NA,NA"),
    r"line 3 has 4 cells, and most rows have 3": CLEAN.replace("2.5", "2,5"),
    r"line 3 has 2 cells": CLEAN.replace("2.5,", "").replace(",", " "),
    r"line 6 .*contains 'x'": CLEAN + CLEAN,
    r"line 2 .*column z, contains '3%'": transform_lines(lambda index, line: line + "%" * (index > 0)),
    r"line 3 .*contains '2.5'.*decimal mark": GERMAN.replace("2,5", "2.5"),
    r"line 2 contains 1,234.*manifold.decimal=comma": "a\tb\n1,234\t5\n2,500\t7\n",
    r"line 1 .*manifold.header=false": "0,1\n0.5,0.25\n0.75,0.5\n",
    r"line 1 \(400.*manifold.header=true": "400,410,420,430\n0.5,0.2,0.1,0.4\n0.7,0.5,0.9,0.1\n",
    r"line 2 opens a quote": 'x,y,kind\n1.5,2,"cat\n2.5,3,"dog"\n3.5,4,"cat"\n',
    r"line 4 is marked 'Total'": "name,x,y\na,1.5,2\nb,2.5,4\nTotal,4,6\n",
    r"no column is numeric": "x,y,z\n",
    r"contains no data": "\n",
    r"manifold.encoding=cp1252": CLEAN.replace("x", "é").encode("cp1252"),
    r"manifold.encoding=utf-16": CLEAN.encode("utf-16"),
    r"line 1 is not text": CLEAN.encode("utf-16-le"),
}


@pytest.mark.parametrize("message", INVALID_FILES)
def test_invalid_or_ambiguous_file_error_names_the_line(read_csv, message):
    with pytest.raises(mlbench.InputError, match=f"data.csv: .*{message}"):
        read_csv(INVALID_FILES[message])


def test_options_resolve_ambiguities(read_csv):
    assert read_csv("a\tb\n1,234\t5\n2,500\t7\n", decimal="comma").points[0, 0] == 1.234
    assert read_csv("a\tb\n1,234\t5\n2,500\t7\n", decimal="point").points[0, 0] == 1234
    assert len(read_csv("0,1\n0.5,0.25\n0.75,0.5\n", header=True).points) == 2
    assert len(read_csv("0,1\n0.5,0.25\n0.75,0.5\n", header=False).points) == 3
    assert np.array_equal(read_csv(CLEAN.encode("utf-16"), encoding="utf-16").points, POINTS)
    with pytest.raises(mlbench.InputError, match="no encoding latin-99"):
        read_csv(CLEAN, encoding="latin-99")


def test_integer_grid_is_not_a_header(read_csv):
    assert read_csv("0,1\n0,2\n1,1\n1,2\n").points.tolist() == [[0, 1], [0, 2], [1, 1], [1, 2]]


def test_single_column_is_read(read_csv):
    assert (
        read_csv("x\n1.5\n2.5\n").points.tolist() == read_csv("1.5\n2.5\n").points.tolist() == [[1.5], [2.5]]
    )


def test_invalid_cell_beyond_the_head_is_reported(read_csv):
    with pytest.raises(mlbench.InputError, match=r"line 4002 .*column y, contains 'oops'"):
        read_csv("x,y,z\n" + ROWS * 1000 + "1,oops,2\n" + ROWS)


def test_columns_are_selected_by_name_index_slice_or_pattern(read_csv):
    text = "a1,a2,b,kind\n1.5,2.5,,cat\n4.5,5.5,6.5,dog\n"
    for columns in (["a1", "a2"], [0, 1], "0:2", "a*"):
        assert read_csv(text, columns=columns).points.tolist() == [[1.5, 2.5], [4.5, 5.5]]
    assert read_csv(text, columns=["a2", "a1"]).points[0].tolist() == [2.5, 1.5]
    data = read_csv(text, exclude=-2, coordinates="a2")
    assert (data.points.tolist(), data.coordinates.tolist()) == ([[1.5], [4.5]], [[2.5], [5.5]])
    assert (data.coordinate_names, data.labels["kind"].tolist()) == (("a2",), ["cat", "dog"])
    with pytest.raises(mlbench.InputError, match=r"no column kinds.*Did you mean kind\?"):
        read_csv(text, exclude="kinds")
    with pytest.raises(mlbench.InputError, match="column kind, contains 'cat'"):
        read_csv(text, columns="kind")
    with pytest.raises(mlbench.InputError, match="no column is left"):
        read_csv(text, exclude="*")


def test_row_counter_is_a_label_unless_selected(read_csv):
    text = "step,y\n" + "".join(f"{10 * row},{row**2}.5\n" for row in range(12))
    assert read_csv(text).points.shape == (12, 1)
    assert read_csv(text, columns="*").points.shape == (12, 2)


@pytest.mark.parametrize("separator", [",", " "])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_comment_shaped_like_a_row_is_skipped(read_csv, separator, line_end):
    rows = transform_lines(lambda _, line: f"cat,{line}", ROWS)
    for comment in ("", "#cat,1,2,3\n"):
        text = f"\n# title\n\nkind,x,y,z\n{rows * 60}{comment}\n{rows}"
        points = read_csv(text.replace(",", separator).replace("\n", line_end)).points
        assert np.array_equal(points, np.tile(POINTS, (61, 1)))


def test_gzip_file_with_numpy_header_is_read(tmp_path):
    with gzip.open(tmp_path / "data.txt.gz", "wt") as stream:
        np.savetxt(stream, POINTS, header="x y z")
    assert np.array_equal(
        mlbench.sample("file", path=tmp_path / "data.txt.gz", exclude="z").points, POINTS[:, :2]
    )


@given(
    arrays(float, st.tuples(st.integers(1, 30), st.integers(2, 5)), elements=st.floats(-1e300, 1e300)),
    st.sampled_from([(",", "."), ("\t", "."), (" ", "."), (";", "."), (";", ",")]),
    st.booleans(),
)
def test_float64_round_trips_from_pandas(tmp_path_factory, points, marks, has_index):
    path = tmp_path_factory.getbasetemp() / "doubles.csv"
    frame = pd.DataFrame(points).add_prefix("x")
    frame.to_csv(path, sep=marks[0], decimal=marks[1], index=has_index)
    assert np.array_equal(mlbench.sample("file", path=path).points, points)


@pytest.mark.parametrize("irregular_line", ["", "\n", "# a remark\n", ",,\n"])
def test_long_file_preserves_rows_and_line_numbers(read_csv, irregular_line):
    points = np.random.default_rng(0).normal(size=(15_000, 3))
    lines = ["x,y,z\n", *(",".join(map(repr, row)) + "\n" for row in points.tolist())]
    lines.insert(12_000, irregular_line)
    assert (read_csv("".join(lines).rstrip()).points == points).all()
    for index, invalid_line in ((6_000, "1,2\n"), (6_000, "1,x,3\n"), (14_000, "1,2,3,4\n")):
        prefix = "".join(lines[:index])
        with pytest.raises(mlbench.InputError, match=rf"line {len(prefix.splitlines()) + 1}\b"):
            read_csv(prefix + invalid_line + "".join(lines[index:]))
