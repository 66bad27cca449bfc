"""The text of a kernel's file, with that of the headers that it includes from beside it."""

import hashlib
import re
from pathlib import Path

# Comments and strings come first, so that what they hold is passed over.
_PARTS = re.compile(
    r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"'
    r'|^[ \t]*#[ \t]*(?:include[ \t]*"(?P<header>[^"\n]+)"|(?P<once>pragma[ \t]+once)'
    r"|(?P<branch>elif|else|endif)\b(?:\\\n|/\*.*?\*/|[^\n])*)",
    re.MULTILINE | re.DOTALL,
)


def read_with_headers(path: Path, includers: tuple[Path, ...] = ()) -> str:
    """`#line` directives keep each file's name and lines. A header that is not found is left to the compiler."""
    text = path.read_text("utf-8-sig", errors="replace")
    includers = (*includers, path.resolve())
    has_headers = is_once = False

    def replace(part: re.Match[str]) -> str:
        nonlocal has_headers, is_once
        line = text.count("\n", 0, part.end()) + 1
        if part["once"]:
            is_once = True
            return ""
        if part["header"] and (header := path.parent / part["header"]).is_file():
            has_headers = True
            inner = "" if header.resolve() in includers else read_with_headers(header, includers)
            return f"{_line(header, 1)}{inner}\n{_line(path, line)}"
        # A branch that the preprocessor skips takes its `#line` directives with it.
        if has_headers and part["branch"]:
            return f"{part[0]}\n{_line(path, line)}"
        return part[0]

    whole = _PARTS.sub(replace, text)
    if not is_once or len(includers) == 1:
        return whole
    guard = "RADDLE_ONCE_" + hashlib.sha256(text.encode()).hexdigest()[:16]
    return f"#ifndef {guard}\n#define {guard}\n{_line(path, 1)}{whole}\n\n#endif"


def _line(path: Path, number: int) -> str:
    name = re.sub(r'["\\\x00-\x1f]', "_", path.name)
    return f'#line {number} "{name}"\n'
