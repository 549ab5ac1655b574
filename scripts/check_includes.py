"""Checks that the includes under src/ point one way, from higher layers to lower ones."""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

FOUNDATION = {"base", "quant", "formats"}
DEVICES = FOUNDATION | {"graph", "device"}
LIBRARY = DEVICES | {"plan", "cache", "text", "models", "engine", "hub"}

# What each layer may include, besides itself.
ALLOWED = {
    "base": set[str](),
    "quant": {"base"},
    "hub": FOUNDATION,
    "formats": {"base", "quant"},
    "graph": FOUNDATION,
    "device": FOUNDATION | {"graph"},
    "plan": DEVICES,
    "ops": DEVICES | {"plan", "backends/reference"},
    "library": LIBRARY | {"backends/reference"},
    "cache": FOUNDATION,
    "text": FOUNDATION,
    "models": DEVICES | {"text"},
    "engine": DEVICES | {"plan", "cache", "text", "models"},
    "server": LIBRARY,
    "cli": LIBRARY | {"server", "ops"},
}
ALLOWED_IN_BACK_ENDS = {"base", "quant", "graph", "device", "backends/reference", "backends/portable"}
# The layer of each public header, which is included as wayra/<name>.h.
PUBLIC = {"shape": "base", "type": "quant", "buffer": "graph", "layout": "graph", "ops": "graph", "graph": "graph"}
REGISTRY = PurePosixPath("device/registry.cpp")

SOURCE_SUFFIXES = {".h", ".cpp", ".cu", ".cuh", ".inc", ".kernel"}
INCLUDE = re.compile(r'\s*#\s*include\s*(["<])([^">]+)')


def layer_of(path: PurePosixPath) -> str:
    if path.parts[0] == "wayra":
        return PUBLIC.get(path.stem, "wayra")
    return "/".join(path.parts[:2]) if path.parts[0] == "backends" else path.parts[0]


def is_back_end(layer: str) -> bool:
    return layer.startswith("backends/")


def objection(source: PurePosixPath, included: PurePosixPath) -> str | None:
    """Both paths are relative to src/."""
    layer, target = layer_of(source), layer_of(included)
    if ".." in included.parts:
        return "write the path from src/"
    if target not in ALLOWED and not is_back_end(target):
        return None  # another library's header, or one beside the source
    if target == layer or (source == REGISTRY and is_back_end(target)):
        return None
    allowed = ALLOWED_IN_BACK_ENDS if is_back_end(layer) else ALLOWED[layer]
    return None if target in allowed else f"{layer} may not include {target}"


def problems(folder: Path) -> Iterator[str]:
    for file in sorted(file for file in folder.rglob("*") if file.suffix in SOURCE_SUFFIXES):
        source = PurePosixPath(file.relative_to(folder))
        if layer_of(source) not in ALLOWED and not is_back_end(layer_of(source)):
            yield f"{file}: {layer_of(source)} is not a layer; give it a place in scripts/check_includes.py"
            continue
        for number, line in enumerate(file.read_text(encoding="utf-8-sig").splitlines(), 1):
            if (match := INCLUDE.match(line)) and (reason := objection(source, PurePosixPath(match[2]))):
                yield f"{file}:{number}: {match[2]}: {reason}"
