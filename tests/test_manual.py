"""Runs the manual's code, page by page, beside stand-ins for the files that it names."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import upslope
from acl_support import run_program
from support import make_model, node

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture
def folder(tmp_path, rng):
    nodes = [node("GlobalAveragePool", "input", "p"), node("Flatten", "p", "f")]
    nodes.append(node("Gemm", "f w", name="/fc/Gemm"))
    weights = {"w": rng.standard_normal((3, 10), np.float32)}
    model = make_model(nodes, {"input": ["batch", 3, 224, 224]}, weights=weights)
    for name in ("m", "resnet50"):
        onnx.save(model, tmp_path / f"{name}.onnx")
    upslope.compile(tmp_path / "resnet50.onnx", tmp_path / "resnet50.om")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    shutil.copytree(ROOT / "examples/custom_operator", tmp_path, dirs_exist_ok=True)
    (tmp_path / "photos").mkdir()
    for name in ("photo.jpg", "photos/photo.jpg"):
        shutil.copy(ROOT / "examples/coffee.jpg", tmp_path / name)
    (tmp_path / "config.json").write_text(str(list("abcdefghij")).replace("'", '"'))
    return tmp_path


def run(folder, script):
    start = f'set -e; PATH="{Path(sys.executable).parent}:$PATH"\n'
    result = run_program("sh", "-c", start + script, cwd=folder, XDG_CACHE_HOME=folder)
    assert result.returncode == 0, result.stdout + result.stderr


def pages_with(language):
    chosen = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", chosen, ids=lambda page: page.name)


@pages_with("python")
def test_python(page, folder):
    (folder / "sample.py").write_text("\n".join(blocks(page, "python")))
    run(folder, "python sample.py")


@pages_with("sh")
def test_commands(page, folder):
    """But for those that build Upslope, which is how these tests came to run."""
    run(folder, "".join(block for block in blocks(page, "sh") if not block.startswith("make")))


@pages_with("cpp")
def test_cpp(page, folder):
    (folder / "app.cpp").write_text(blocks(page, "cpp")[0])
    (folder / "CMakeLists.txt").write_text(blocks(page, "cmake")[0])
    run(folder, f'cmake -G Ninja . -DCMAKE_PREFIX_PATH="{upslope.__path__[0]}"; ninja; ./app')


def test_the_calibration_settings(folder):
    (folder / "c.json").write_text(blocks(ROOT / "docs/precision.md", "json")[0])
    run(folder, "upslope compile m.onnx -o m.om --precision int8 --calibration c.json")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [title.lower().replace(" ", "-") for title in titles]
