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
from decoder_support import decoder
from support import make_model, node

ROOT = Path(__file__).parents[1]
ENGLISH, CHINESE = ROOT / "README.md", ROOT / "README.zh-CN.md"
PAGES = [ENGLISH, *sorted([*ROOT.glob("docs/*.md"), *ROOT.glob("docs/tutorials/*.md")])]
CODE_BLOCK = r"(?ms)^ *```.*?^ *```"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def file_name(block):
    """A Python block that starts with `# NAME.py` is a file, which the page's commands run."""
    match = re.match(r"# (\w+\.py)\n", block)
    return match and match[1]


def samples(page, language):
    """Leaves out files, and the commands that build Upslope, which have run before these tests."""
    return [b for b in blocks(page, language) if not file_name(b) and not b.startswith("make")]


@pytest.fixture
def folder(tmp_path, rng):
    nodes = [node("GlobalAveragePool", "input", "p"), node("Flatten", "p", "f")]
    nodes.append(node("Gemm", "f w", name="/fc/Gemm"))
    weights = {"w": rng.standard_normal((3, 10), np.float32)}
    model = make_model(nodes, {"input": ["batch", 3, 224, 224]}, weights=weights)
    for name in ("m", "resnet50"):
        onnx.save(model, tmp_path / f"{name}.onnx")
    onnx.save(decoder(), tmp_path / "decoder.onnx")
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
    chosen = [page for page in PAGES if samples(page, language)]
    return pytest.mark.parametrize("page", chosen, ids=lambda page: page.name)


@pages_with("python")
def test_python(page, folder):
    (folder / "sample.py").write_text("\n".join(samples(page, "python")))
    run(folder, "python sample.py")


@pages_with("sh")
def test_commands(page, folder):
    for block in filter(file_name, blocks(page, "python")):
        (folder / file_name(block)).write_text(block)
    run(folder, "".join(samples(page, "sh")))


@pages_with("cpp")
def test_cpp(page, folder):
    (folder / "app.cpp").write_text(blocks(page, "cpp")[0])
    (folder / "CMakeLists.txt").write_text(blocks(page, "cmake")[0])
    run(folder, f'cmake -G Ninja . -DCMAKE_PREFIX_PATH="{upslope.__path__[0]}"; ninja; ./app')


def test_the_calibration_settings(folder):
    (folder / "c.json").write_text(blocks(ROOT / "docs/precision.md", "json")[0])
    run(folder, "upslope compile m.onnx -o m.om --precision int8 --calibration c.json")


@pytest.mark.parametrize("page", [*PAGES, CHINESE], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(CODE_BLOCK, "", page.read_text())  # a C++ lambda looks like a link
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [title.lower().replace(" ", "-") for title in titles]


@pytest.mark.parametrize(
    "pattern",
    [
        pytest.param(CODE_BLOCK, id="code blocks"),
        pytest.param(r"`[^`\n]+`", id="inline code"),
        pytest.param(r"\d+(?:\.\d+)*", id="figures"),
        pytest.param(r"\]\((?!README)[^)]*\)", id="links"),
        pytest.param(r"(?m)^(?:#+|-|\|) ", id="headings, items and rows"),
    ],
)
def test_the_chinese_readme_matches_the_english_one(pattern):
    def found_in(page):
        """Comments are translated. A translation may reorder words, but only within a paragraph."""
        text = re.sub(r" +# .*", "", page.read_text())
        parts = [text] if "```" in pattern else re.split(r"\n(?=[-|\n])", text)
        return [sorted(re.findall(pattern, part)) for part in parts]

    assert any(found_in(ENGLISH))
    assert found_in(CHINESE) == found_in(ENGLISH)
