#!/usr/bin/env python3
"""Runs clang-tidy on the C++ files of a build, a batch at a time.

clang-tidy spends most of its time on the standard library, fmt and GoogleTest, and a batch reads those once. Its files
are pasted into one, because some checks look only at the main file. If a batch has findings, the files that they point
to are checked alone, so that nothing is reported that comes only from the pasting.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# Older releases also match every check against the system headers, which takes three times as long.
PROGRAM = "clang-tidy-22"
BATCH_SIZE = 32
# A directive makes readability-duplicate-include forget the includes before it.
BORDER = "#define RADDLE_NEXT_FILE\n#undef RADDLE_NEXT_FILE\n"
# What a line at namespace scope declares, as clang-format lays it out.
DECLARATION = re.compile(
    r"^(?!namespace|template|TEST|INSTANTIATE)[a-zA-Z\[][^(={;\n]*?(?<![:\w])(\w+) ?(?:[(={;\[]|: )", re.M
)
# These would change how the next file is read. Our own macros have names that nothing else has.
LEAK = re.compile(r'^(#define (?!RADDLE_)|using namespace|#include "\w+\.hpp)', re.M)
# Files that differ only in these are read alike.
CODE_OPTIONS = ("-O", "-ffp-contract", "--param")


@dataclass
class Source:
    path: Path
    options: list[str]
    text: str
    names: set[str]


def files_in(unit: Path) -> list[Path]:
    """CMake's unity files only include others."""
    if unit.parent.name != "Unity":
        return [unit]
    return [Path(name).resolve() for name in re.findall(r'^#include "(.*)"', unit.read_text(), re.M)]


def read_sources(build: Path) -> list[Source]:
    sources = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        for path in files_in(Path(entry["file"]).resolve()):
            if not path.is_relative_to(ROOT) or path.is_relative_to(build) or "site-packages" in path.parts:
                continue
            # Clang's precompiled header may not be built yet, and its source is included as well.
            words = shlex.split(re.sub(r'-Xclang -include-pch -Xclang ("[^"]*"|\S+)', "", entry["command"]))
            options = [word for word in words[1 : words.index("-o")] if not word.startswith(CODE_OPTIONS)]
            text = path.read_text()
            sources.append(Source(path, options, text, set(DECLARATION.findall(text))))
    return sorted(sources, key=lambda source: source.path)


def can_join(source: Source, other: Source) -> bool:
    return (
        source.options == other.options
        and source.names.isdisjoint(other.names)
        and not LEAK.search(source.text)
        and not LEAK.search(other.text)
    )


def batches_of(sources: list[Source]) -> list[list[Source]]:
    batches: list[list[Source]] = []
    for source in sources:
        for batch in batches:
            if len(batch) < BATCH_SIZE and all(can_join(source, other) for other in batch):
                batch.append(source)
                break
        else:
            batches.append([source])
    return sorted(batches, key=len, reverse=True)


def findings_in(path: Path, options: list[str]) -> str:
    command = [PROGRAM, "--quiet", f"--config-file={ROOT}/.clang-tidy", str(path), "--", *options]
    finished = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    return f"{finished.stdout}clang-tidy failed on {path}\n" if finished.returncode else ""


def check(batch: list[Source]) -> str:
    if len(batch) == 1:
        return findings_in(batch[0].path, batch[0].options)
    with tempfile.TemporaryDirectory() as folder:
        pasted = Path(folder, "batch.cpp")
        texts = [f"{source.text}\n{BORDER}" for source in batch]
        pasted.write_text("".join(texts))
        findings = findings_in(pasted, batch[0].options)
    if not findings:
        return ""
    owners = [source.path for source, text in zip(batch, texts, strict=True) for _ in range(text.count("\n"))]
    blamed = {owners[int(line) - 1] for line in re.findall(r"/batch\.cpp:(\d+):\d+: (?:error|note)", findings)}
    parts = [[source] for source in batch if source.path in blamed]
    rest = [source for source in batch if source.path not in blamed]
    if not parts:  # the findings are in headers
        half = len(rest) // 2
        return check(rest[:half]) or check(rest[half:])
    return "".join(check(part) for part in [*parts, rest] if part)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a configured build folder")
    parser.add_argument("paths", type=Path, nargs="*", default=[ROOT], help="the files or folders to check")
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    sources = read_sources(arguments.build.resolve())
    sources = [each for each in sources if any(each.path.is_relative_to(path.resolve()) for path in arguments.paths)]
    if not sources:
        parser.error("the build compiles none of these files")
    batches = batches_of(sources)
    print(f"clang-tidy: {len(sources)} files in {len(batches)} batches", flush=True)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        findings = "".join(pool.map(check, batches))
    print(findings, end="")
    return 1 if findings else 0


if __name__ == "__main__":
    sys.exit(main())
