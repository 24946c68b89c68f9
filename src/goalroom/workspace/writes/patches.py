"""The files that a patch names: Codex's own format, and unified diffs."""

import re

# A line of content starts with a space, + or -, so an indented header is only one after another header.
_CODEX_HEADER = re.compile(r"\*\*\* (Add File|Update File|Delete File|Move to): (.+)")
_DIFF_HEADER = re.compile(r"^--- ([^\t\r\n]+).*\n\+\+\+ ([^\t\r\n]+).*\n@@ ", re.M)


def codex_paths(patch: str) -> list[str]:
    paths = []
    in_update = False
    for line in patch.split("\n"):
        # Codex trims a header, except inside an update, where a leading space marks a line of context.
        if header := _CODEX_HEADER.match(line if in_update else line.lstrip()):
            paths.append(header[2].strip())
            in_update = header[1] in ("Update File", "Move to")
    return paths


def diff_paths(diff: str, strip: int) -> list[str]:
    names = [name for header in _DIFF_HEADER.findall(diff) for name in header if name != "/dev/null"]
    return [name.split("/", strip)[-1] for name in names if not name.startswith('"')]
