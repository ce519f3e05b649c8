from pathlib import Path
from typing import Annotated, Literal

import mlbench
from mlbench import Auto, Dataset
from mlbench.core.parameters import Range
from mlbench.io.read_dataset import read_dataset

Columns = list[str | int] | str | int | None


@mlbench.manifold
class File:
    """Load points from a CSV, TSV, text, .xlsx, .npy, .npz, .mat, .mtx or Parquet file, in file order.

    The features are the numeric columns, without row names, row counters and classes; the rest are kept
    as labels. `columns` names the features instead, `exclude` omits some, `coordinates` names columns
    of true coordinates, whose `periods` may be given, and `target` the column of classes. Each takes
    names, positions from 0, ranges such as 2:5 and patterns such as d*. `key` chooses an array of an
    .npz or .mat file or a sheet of a workbook, and `transpose` takes the columns as the points.
    `header`, `decimal` and `encoding` resolve an ambiguous text format. Every stage and score uses
    `distance`, after the steps of `preprocess`: standardize, normalize_rows, log1p or pca:50.
    `sample_size` draws a random subset of the rows for each seed.
    A file has no true geodesics, so scores against them are estimates. Pickles are never loaded.

    Cost: linear in the size of the file.
    """

    path: Path
    columns: Columns = None
    exclude: Columns = None
    coordinates: Columns = None
    key: str | None = None
    transpose: bool = False
    header: bool | Auto = "auto"
    decimal: Literal["auto", "point", "comma"] = "auto"
    encoding: str = "utf-8"
    target: str | int | None = None
    periods: list[float | None] | float | None = None
    distance: Literal["auto", "euclidean", "cosine", "correlation", "manhattan", "precomputed"] = "auto"
    preprocess: list[str] | str | None = None
    sample_size: Annotated[int, Range(at_least=2)] | None = None  # the pipeline draws the rows

    def load(self, key_prefix: str = "manifold") -> Dataset:
        """Read the file. Messages name its parameters as `key_prefix`.PARAMETER."""
        return read_dataset(
            self.path,
            columns=self.columns,
            exclude=self.exclude,
            coordinates=self.coordinates,
            target=self.target,
            periods=self.periods,
            distance=None if self.distance == "auto" else self.distance,
            preprocess=self.preprocess,
            key=self.key,
            transpose=self.transpose,
            header=None if self.header == "auto" else self.header,
            mark={"point": ".", "comma": ","}.get(self.decimal),
            encoding=self.encoding,
            key_prefix=key_prefix,
        )
