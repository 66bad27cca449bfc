"""The manual's examples run and print what it shows, and its links lead somewhere.

A page's blocks run in order, in one folder. Their language says how:

    python   They share their variables.
    cpp      In cpp.md, the first is a program and the others continue its `main`. Elsewhere they are only compiled.
    text     It is what the block before it prints. A block without one prints nothing.
    console  Each line that starts with `$` is a command, and the lines below it are what that prints.
    csv      It is saved under the file name that ends the paragraph before it.
    sh       These build, install or need a GPU, so only their targets, scripts and flags are checked.
    cuda     It is compiled and simulated as the body of a kernel.
    c++      It quotes code that is built, and so does cmake in cpp.md.

In what is printed, `...` stands for any text, and all white space is alike.
"""

import doctest
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

import raddle.torch
from raddle import _native

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]
ANY_DEVICE = '"cuda" if torch.cuda.is_available() else "cpu"'
COMPILER = [os.environ.get("CXX", "c++"), "-std=c++20", f"-I{ROOT}/include"]


class Block(NamedTuple):
    language: str
    text: str
    before: str  # the prose since the previous block
    prints: str


def blocks_of(page: Path, *languages: str) -> list[Block]:
    parts = re.split(r"^```(\S*)\n(.*?)^```$", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    found = list(zip(parts[::3], parts[1::3], parts[2::3], strict=False))
    outputs = [text if language == "text" else "" for _, language, text in found[1:]] + [""]
    every = [Block(kind, text, before, prints) for (before, kind, text), prints in zip(found, outputs, strict=False)]
    return [block for block in every if not languages or block.language in languages]


def pages_with(language: str) -> list[Path]:
    pages = [page for page in PAGES if blocks_of(page, language)]
    assert pages, language
    return pages


def name_of(page: Path) -> str:
    return page.name


def assert_prints(printed: str, shown: str) -> None:
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.OutputChecker().check_output(shown, printed, flags), f"It printed:\n{printed}\nnot:\n{shown}"


def output_of(command: list[str | Path], folder: Path = ROOT, source: str = "") -> str:
    finished = subprocess.run(command, cwd=folder, input=source, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, f"{command}\n{finished.stdout}{finished.stderr}"
    return finished.stdout


def run_raddle(words: list[str], folder: Path = ROOT) -> str:
    assert words[0] == "raddle"
    return output_of([sys.executable, "-m", *words], folder)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_block_is_of_a_kind_that_is_checked(page: Path) -> None:
    kinds = " ".join(block.language or "unnamed" for block in blocks_of(page))
    assert re.fullmatch(r"(((python|cpp)( text)?|console|csv|sh|cuda|c\+\+|cmake)( |$))*", kinds)


@pytest.mark.parametrize("page", [page for page in pages_with("python") if page.name != "own-kernels.md"], ids=name_of)
def test_python(
    page: Path, device: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    monkeypatch.chdir(tmp_path)
    variables: dict[str, object] = {}
    for block in blocks_of(page, "python"):
        _native.simulate("expression=" in block.text)  # which the cpu back end refuses
        try:
            exec(block.text.replace(ANY_DEVICE, repr(device)), variables)
        finally:
            _native.simulate(False)
        assert_prints(capsys.readouterr().out, block.prints)


@pytest.mark.parametrize("page", pages_with("console"), ids=name_of)
def test_console(page: Path, tmp_path: Path) -> None:
    for block in blocks_of(page, "console", "csv"):
        if block.language == "csv":
            (tmp_path / re.search(r"`(\S+)`:\s*\Z", block.before)[1]).write_text(block.text)
            continue
        before, *commands = re.split(r"^\$ ", block.text, flags=re.MULTILINE)
        assert not before
        for command, _, shown in (each.partition("\n") for each in commands):
            assert_prints(run_raddle(shlex.split(command), tmp_path), shown)


@pytest.mark.parametrize("page", pages_with("sh"), ids=name_of)
def test_sh(page: Path, tmp_path: Path) -> None:
    lines = [line for block in blocks_of(page, "sh") for line in block.text.replace("\\\n", "").splitlines()]
    for words in filter(None, (shlex.split(line, comments=True) for line in lines)):
        flags = {word.partition("=")[0] for word in words if word.startswith("--")}
        match words:
            case ["raddle", *_]:
                assert run_raddle(words, tmp_path)
            case ["build/bin/raddle", command, *_]:
                assert flags <= set(re.findall(r"--[\w-]+", run_raddle(["raddle", command, "--help"])))
            case ["python", script, *_]:
                assert flags <= set(re.findall(r'"(--[\w-]+)"', (ROOT / script).read_text()))
            case ["make", target]:
                assert re.search(rf"^{target}:", (ROOT / "Makefile").read_text(), re.MULTILINE), target
            case ["pip", "install", *_, package]:
                assert f"\n{package.strip('.[]')} = [" in (ROOT / "pyproject.toml").read_text()
            case _:
                assert words[:2] == ["cmake", "--install"]  # tests/installed_example.sh runs that


def test_cpp(tmp_path: Path) -> None:
    library = (Path(raddle.__file__).parent / "_bin").resolve().parent / "libraddle.a"
    if not library.exists():
        pytest.skip("needs the C++ library, which an installed package lacks")
    first, *others = blocks_of(DOCS / "cpp.md", "cpp")
    source = first.text.removesuffix("}\n") + "".join(block.text for block in others) + "}\n"
    output_of([*COMPILER, "-xc++", "-", "-xnone", library, "-pthread", "-ldl", "-o", "example"], tmp_path, source)
    assert_prints(output_of([tmp_path / "example"]), "".join(block.prints for block in (first, *others)))


def test_cpp_fragments_compile() -> None:
    """Each is the body of a function, and finds what it does not declare itself around that."""
    around = "#include <raddle/raddle.hpp>\nraddle::Options options;\nraddle::View x;\n"
    bodies = [block.text for page in PAGES if page.name != "cpp.md" for block in blocks_of(page, "cpp")]
    assert bodies
    source = around + "".join(f"void example{index}() {{\n{body}}}\n" for index, body in enumerate(bodies))
    output_of([*COMPILER, "-fsyntax-only", "-xc++", "-"], source=source)


@pytest.mark.parametrize("page", pages_with("cuda"), ids=name_of)
def test_device_fragments_compile(page: Path) -> None:
    for block in blocks_of(page, "cuda"):
        head, body = block.text.split("\n\n", 1)
        raddle.torch.Kernel(f"{head}\n__global__ void k(int row, int column) {{\n{body}}}", "k")(1, 1, 0, 0)


def test_a_new_users_first_kernel_is_reported_as_the_page_shows(capsys):
    page = (ROOT / "docs" / "own-kernels.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    shown = " ".join(re.search(r"^    (sim: .*?)\n\n", page, re.MULTILINE | re.DOTALL)[1].split())
    pattern = re.sub(r"(seed|thread|block|byte)\\ \d+", r"\1 \\d+", re.escape(shown))
    assert re.match(pattern, capsys.readouterr().out)


def test_quoted_code_is_built() -> None:
    paths = "kernels/clear/host.cpp", "tests/core/guide_test.cpp", "examples/CMakeLists.txt"
    sources = [(ROOT / path).read_text() for path in paths]
    quotes = [block for page in pages_with("c++") for block in blocks_of(page, "c++")]
    for quote in quotes + blocks_of(DOCS / "cpp.md", "cmake"):
        assert any(quote.text in source for source in sources), quote.text


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links(page: Path) -> None:
    """As a repository's viewer follows them. `make docs` checks the site's."""
    for path, anchor in re.findall(r"(?<!\db)\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):  # not ptr[16b](0x0)
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], anchor
