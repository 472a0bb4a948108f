import shutil
import subprocess
from pathlib import Path

import upslope

EXAMPLE = Path(__file__).parents[2] / "examples" / "cpp_function"


def test_a_program_outside_the_tree_builds_through_find_package(tmp_path):
    source = shutil.copytree(EXAMPLE, tmp_path / "source")
    prefix = f"-DCMAKE_PREFIX_PATH={upslope.__path__[0]}"
    subprocess.run(["cmake", "-G", "Ninja", "-S", source, "-B", tmp_path, prefix], check=True)
    subprocess.run(["cmake", "--build", tmp_path], check=True)
    assert subprocess.check_output([tmp_path / "cube"], text=True) == "4 6 6\n"
