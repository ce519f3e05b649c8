"""Files and directories that parameters name, at any depth, are part of a trial."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path

import pytest
from processes import write_plugins

import mlbench
from mlbench.cli import main
from mlbench.core.parameters import Auto
from mlbench.study.prepare import prepare_study

type Maybe[T] = T | None
type Several[T] = list[Maybe[T]]

READER = """
@mlbench.embedding
def reader(points, *, files: list[Path], named: dict[str, Path], directory: Path, modify: bool = False):
    paths = [*files, named["left"], directory / "inner" / "c.txt"]
    mlbench.record(total=sum(int(path.read_text()) for path in paths), is_copy=files[0].is_absolute())
    if modify:
        (directory / "new.txt").touch()
    return points[:, :2]
"""


@pytest.fixture(autouse=True)
def create_input_files(empty_directory):
    Path("data/inner").mkdir(parents=True)
    for name, text in {"a.txt": "1", "b.txt": "20", "data/inner/c.txt": "300"}.items():
        Path(name).write_text(text)


def register_plugin(annotation):
    def reader(points, *, source):
        return source

    reader.__annotations__ = {"source": annotation}
    mlbench.embedding(reader)


def plan_embedding(value):
    study = prepare_study(["embedding=reader", f"embedding.source={value}"])
    (request,) = study.requests.values()
    return study.planner.plan_trial(request).nodes[-1]


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (list[Path], "[b.txt,a.txt]", [Path("b.txt"), Path("a.txt")]),
        (Sequence[Path], "[a.txt]", [Path("a.txt")]),
        (tuple[Path, ...], "[a.txt]", [Path("a.txt")]),
        (tuple[str, Path, int], "[label,a.txt,2]", ["label", Path("a.txt"), 2]),
        (dict[str, list[Path]], "{left:[a.txt]}", {"left": [Path("a.txt")]}),
        (Maybe[Path], "a.txt", Path("a.txt")),
        (Several[Path], "[null,a.txt]", [None, Path("a.txt")]),
        (list[Path | Auto], "[auto,a.txt]", ["auto", Path("a.txt")]),
        (list[str], "[label,a.txt]", ["label", "a.txt"]),
    ],
)
def test_nested_paths_are_resolved_and_hashed(annotation, value, expected):
    register_plugin(annotation)
    node = plan_embedding(value)
    assert node.stage.bound_plugin(points=None) == expected
    assert plan_embedding(value).key == node.key
    Path("a.txt").write_text("2")
    assert plan_embedding(value).key != node.key


def test_directory_is_hashed_by_names_and_contents_and_not_by_location():
    register_plugin(Path)
    keys = [plan_embedding("data").key]
    shutil.copytree("data", "copy")
    assert plan_embedding("copy").key == keys[0]
    Path("data/inner/c.txt").write_text("301")
    keys.append(plan_embedding("data").key)
    Path("data/inner/c.txt").rename("data/inner/d.txt")
    keys.append(plan_embedding("data").key)
    assert len(set(keys)) == 3
    Path("data/inner/cycle").symlink_to("..")
    with pytest.raises(mlbench.InputError, match="symbolic link"):
        plan_embedding("data")


def test_missing_file_is_reported_with_its_index():
    register_plugin(list[Path])
    with pytest.raises(mlbench.InputError, match=r"embedding.source\[1\]=missing.txt"):
        plan_embedding("[a.txt,missing.txt]")


def test_files_reach_dask_workers_are_verified_and_appear_in_the_manifest():
    pytest.importorskip("distributed")
    arguments = [
        *("manifold=strip", "n=30", "metrics=[]", "jobs=1", "engine=dask", "embedding=reader"),
        *("embedding.files=[a.txt,b.txt]", "embedding.named={left:a.txt}", "embedding.directory=data"),
        "embedding.modify=false,true",
    ]
    main(["run", "--plugin", write_plugins("mine.py", READER), *arguments])
    unmodified, modified = mlbench.load("results").sort_values("embedding.modify").to_dict("records")
    assert (unmodified["chosen.embedding.total"], unmodified["chosen.embedding.is_copy"]) == (322, True)
    assert "data changed during the run" in modified["error"]

    assert main(["export", "--manifest", "--output", "manifest.json"]) == 0
    assert json.loads(Path("manifest.json").read_text())["trials"][0]["input_files"] == {
        "embedding.files[0]": "a.txt",
        "embedding.files[1]": "b.txt",
        'embedding.named["left"]': "a.txt",
        "embedding.directory": "data",
    }
    Path("shared").mkdir()
    for name in ("manifest.json", "mine.py", "a.txt", "b.txt", "data"):
        shutil.move(name, "shared")
    assert main(["reproduce", "shared/manifest.json"]) == 0


def test_metric_input_file_is_in_manifest_and_is_located_beside_it():
    source = """
        @mlbench.metric
        def offset(coordinates, *, path: Path):
            return {"offset": int(path.read_text())}
    """
    arguments = "manifold=strip n=30 embedding=pca jobs=1 metrics=[{name:offset,path:b.txt}]"
    assert list(mlbench.run(arguments, plugins=write_plugins("mine.py", source)).offset) == [20]
    assert main(["export", "--manifest", "--output", "manifest.json"]) == 0
    (trial,) = json.loads(Path("manifest.json").read_text())["trials"]
    assert trial["input_files"] == {"metrics.offset.path": "b.txt"}
    Path("shared").mkdir()
    for name in ("manifest.json", "mine.py", "b.txt"):
        shutil.move(name, "shared")
    assert main(["reproduce", "shared/manifest.json"]) == 0
