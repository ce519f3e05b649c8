"""mlbench as users get it: built into a wheel, and installed in an environment away from the checkout."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).parent.parent
PIP = [sys.executable, "-m", "pip", "--quiet"]


def install_wheel(directory):
    """Install the wheel in a new environment that shares our dependencies, and return its interpreter."""
    source, environment = directory / "source", directory / "environment"
    for name in ("mlbench", "plugins", "conf"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    offline = ["--no-deps", "--no-index"]
    subprocess.run([*PIP, "wheel", *offline, "--no-build-isolation", "-w", directory, source], check=True)
    shutil.rmtree(source)

    venv.create(environment, symlinks=True)
    python = environment / "bin" / "python"
    subprocess.run([*PIP, "--python", python, "install", *offline, *directory.glob("*.whl")], check=True)
    # A directory named in a .pth file has its own .pth files ignored, so the editable install stays unseen.
    (packages,) = environment.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    # numba validates its cache by content, so the kernels that other tests compiled are reused.
    for path in (ROOT / "mlbench").rglob("*.nb[ic]"):
        if (cache_directory := packages / path.parent.relative_to(ROOT)).is_dir():
            shutil.copy(path, cache_directory)
    module_path = subprocess.check_output(
        [python, "-c", "import mlbench; print(mlbench.__file__)"], cwd=directory, text=True
    )
    assert Path(module_path.strip()).is_relative_to(environment)
    return python
