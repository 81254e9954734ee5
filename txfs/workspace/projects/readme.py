"""Derive README sections from a project's manifests."""

import json
import re
import shlex
import tomllib
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from txfs.workspace.projects.sections import (
    INTRODUCTION,
    Section,
    format_code_block,
    get_section_text,
    make_section,
)

FILE_NAME = "README.md"
MANIFEST_NAMES = (
    "pyproject.toml",
    "requirements.txt",
    "package.json",
    "Cargo.toml",
    "go.mod",
    "Makefile",
    "Dockerfile",
)

Manifests = Mapping[str, str]
"""The text of each existing manifest, by file name."""


def make_slug(name: str) -> str:
    """Reduce `name` to lowercase ASCII words joined by hyphens."""
    letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    return "-".join(re.findall("[a-z0-9]+", letters)) or "app"


def _load_table(manifests: Manifests, file: str, *keys: str) -> Mapping[str, Any]:
    """Return the table at `keys`, or an empty one if it is missing or the manifest is invalid."""
    parse: Callable[[str], Any] = json.loads if file.endswith(".json") else tomllib.loads
    try:
        table = parse(manifests.get(file, ""))
        for key in keys:
            table = table[key]
    except (ValueError, LookupError, TypeError, RecursionError):
        return {}
    return table if isinstance(table, Mapping) else {}


def _get_manifest_field(manifests: Manifests, key: str) -> str:
    locations = ("pyproject.toml", "project"), ("package.json",), ("Cargo.toml", "package")
    values = (_load_table(manifests, *location).get(key) for location in locations)
    return next((value for value in values if value and isinstance(value, str)), "")


def make_introduction(title: str, description: str, *, is_requested: bool = True) -> Section:
    """Build the section with the top-level heading."""
    text = f"# {' '.join(title.split())}\n\n{description.strip()}"
    return Section(INTRODUCTION, text.rstrip(), is_requested)


def update_introduction(
    document: str, name: str, manifests: Manifests, title: str, description: str
) -> Section:
    """Build the introduction. An empty argument defaults to its current value, then to the manifests."""
    old_title, _, old_description = (get_section_text(document, INTRODUCTION) or "").strip().partition("\n")
    return make_introduction(
        title or old_title.removeprefix("# ") or _get_manifest_field(manifests, "name") or name,
        description or old_description or _get_manifest_field(manifests, "description"),
        is_requested=bool(title or description),
    )


def derive_sections(name: str, manifests: Manifests) -> Iterator[Section]:
    """Yield the sections that the manifests provide content for."""
    if commands := list(_derive_commands(name, manifests)):
        body = format_code_block("\n".join(commands), "sh")
        yield make_section("Getting started", body, is_requested=False)


def _derive_commands(name: str, manifests: Manifests) -> Iterator[str]:
    if "pyproject.toml" in manifests:
        extras = _load_table(manifests, "pyproject.toml", "project", "optional-dependencies")
        extra = next((each for each in ("dev", "test") if each in extras), None)
        yield f"pip install -e '.[{extra}]'" if extra else "pip install -e ."
        yield from map(shlex.quote, _load_table(manifests, "pyproject.toml", "project", "scripts"))
        if "pytest" in manifests["pyproject.toml"]:
            yield "pytest"
    elif "requirements.txt" in manifests:
        yield "pip install -r requirements.txt"
    if "package.json" in manifests:
        yield "npm install"
        yield from (
            f"npm run {shlex.quote(script)}" for script in _load_table(manifests, "package.json", "scripts")
        )
    if "Cargo.toml" in manifests:
        yield from ("cargo build", "cargo test")
    if "go.mod" in manifests:
        yield from ("go build ./...", "go test ./...")
    targets = set(re.findall(r"^([a-z]+):(?!=)", manifests.get("Makefile", ""), re.M))
    yield from (f"make {target}" for target in ("all", "build", "test", "run") if target in targets)
    if "Dockerfile" in manifests:
        yield f"docker build -t {make_slug(name)} ."
