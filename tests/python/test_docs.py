"""The manual's examples run, its signatures are the functions' own, and its links lead somewhere."""

import ast
import inspect
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import raddle.torch

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    found = (re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL) for page in PAGES)
    return list(dict.fromkeys(block for page in found for block in page))


def commands():
    """Those that end in seconds without a GPU: no suite, and no whole family of kernels."""
    lines = [line for block in blocks("sh") for line in block.replace("\\\n", "").splitlines()]
    return [line for line in lines if re.match(r"raddle (profile|explain|layout|kernels .*2x1)", line)]


@pytest.mark.parametrize("command", commands())
def test_command(command, tmp_path):
    words = shlex.split(command, comments=True)
    finished = subprocess.run([sys.executable, "-m", *words], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stdout + finished.stderr


def test_python_programs(device):
    programs = [block for block in blocks("python") if block.startswith("import torch")]
    assert programs
    for program in programs:
        exec(program if device == "cuda" else program.replace('"cuda"', '"cpu"').replace("4096", "64"), {})


def test_python_signatures():
    text = "\n".join(blocks("python"))
    signatures = re.findall(r"^(?:raddle\.torch\.)?(\w+)\(([^()]*\*,[^()]*)\)", text, re.MULTILINE)
    assert len(signatures) > 8
    for name, parameters in signatures:
        arguments = ast.parse(f"def f({parameters.replace('...', '')}): pass").body[0].args
        documented = [argument.arg for argument in arguments.args + arguments.kwonlyargs]
        real = inspect.signature(getattr(raddle.torch, name)).parameters
        assert [each for each in real if each in documented] == documented, name


def test_cpp_fragments_compile():
    """Each is the body of a function, and finds what it does not declare itself around that."""
    around = """
        #include <raddle/raddle.hpp>
        using raddle::DType;
        void *x_data, *w_data, *y_data, *bias_data, *sizes_data, *q, *stream;
        std::int64_t m, n, k, tokens, experts;
        raddle::Device gpu;
        raddle::Options options;
        raddle::View x, w, y, x8, w8, x_scales, w_scales, bias, residual, ids, weights, gate_up, down, out, kept;
        raddle::View out_gradient, dx, dw, ddown, shift, gate, up, gate_grad, up_grad, codes;
        void* allocate(std::size_t);
    """
    bodies = [re.sub(r"#include.*", "", block) for block in blocks("cpp")]
    source = around + "".join(f"void example{index}() {{\n{body}}}\n" for index, body in enumerate(bodies))
    compiler = [os.environ.get("CXX", "c++"), "-std=c++20", "-fsyntax-only", f"-I{ROOT}/include", "-xc++", "-"]
    finished = subprocess.run(compiler, input=source, capture_output=True, text=True, check=False)
    assert bodies
    assert finished.returncode == 0, finished.stderr


def test_device_fragments_compile():
    for block in blocks("cuda"):
        head, body = block.split("\n\n", 1)
        raddle.torch.Kernel(f"{head}\n__global__ void k(int row, int column) {{\n{body}}}", "k")(1, 1, 0, 0)
    assert blocks("cuda")


def test_a_new_users_first_kernel_is_reported_as_the_page_shows(capsys):
    page = (ROOT / "docs" / "own-kernels.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    shown = " ".join(re.search(r"^    (sim: .*?)\n\n", page, re.MULTILINE | re.DOTALL)[1].split())
    pattern = re.sub(r"(seed|thread|block|byte)\\ \d+", r"\1 \\d+", re.escape(shown))
    assert re.match(pattern, capsys.readouterr().out)


def test_the_guide_quotes_code_that_is_built():
    sources = [(ROOT / path).read_text() for path in ("kernels/clear/host.cpp", "tests/core/guide_test.cpp")]
    quotes = blocks(r"c\+\+")
    assert quotes
    for quote in quotes:
        assert any(quote in source for source in sources), quote


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"(?<!\db)\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):  # not ptr[16b](0x0)
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], anchor
