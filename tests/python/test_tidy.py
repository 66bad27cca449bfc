"""scripts/tidy.py finds in a batch what clang-tidy finds in each file alone, and no more."""

import re
import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

tidy = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "scripts/tidy.py")))
pytestmark = pytest.mark.skipif(not shutil.which(tidy.PROGRAM), reason=f"needs {tidy.PROGRAM}")


def findings_in(folder, *texts):
    """Puts the texts in one batch, whatever they declare."""
    batch = [tidy.Source(folder / f"{index}.cpp", ["-std=c++20"], text, set()) for index, text in enumerate(texts)]
    for source in batch:
        source.path.write_text(source.text)
    return re.findall(r"/(\w+\.\w+:\d+):\d+: error: .*\[([\w-]+)", tidy.check(batch))


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        ("\nint* pointer = 0;\n", "modernize-use-nullptr"),
        ("namespace space {}\nnamespace unused = space;\n", "misc-unused-alias-decls"),  # only in a main file
        ("#include <stddef.h>\n#include <stddef.h>\n", "readability-duplicate-include"),
    ],
)
def test_a_fault_is_reported_at_its_own_line(tmp_path, fault, check):
    assert findings_in(tmp_path, "#include <stddef.h>\n", fault, "int last;\n") == [("1.cpp:2", check)]


def test_a_fault_in_a_header_is_reported(tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/faulty.hpp").write_text("inline int* pointer = 0;\n")
    found = findings_in(tmp_path, "int first;\n", f'#include "{tmp_path}/src/faulty.hpp"\n')
    assert found == [("faulty.hpp:1", "modernize-use-nullptr")]


def test_a_clash_is_no_fault_and_hides_none(tmp_path):
    twin = "namespace {\nstruct Twin {};\n}\n"
    assert findings_in(tmp_path, twin, twin) == []
    assert findings_in(tmp_path, twin, twin, "int* pointer = 0;\n") == [("2.cpp:1", "modernize-use-nullptr")]
