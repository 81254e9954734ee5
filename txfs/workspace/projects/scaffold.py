"""Render a new project from a template."""

import json
import keyword
import os
import sys
import tomllib
from importlib import resources
from string import Template

from txfs.core.errors import TxfsError
from txfs.core.operations import MakeDirectory, Operation, Write
from txfs.core.paths import get_basename
from txfs.workspace.projects import readme, work_log
from txfs.workspace.projects.sections import merge_sections

_TEMPLATES = ("generic", "python", "node")


def make_project_operations(directory: str, description: str, template: str) -> list[Operation]:
    """Return the operations that create the project in `directory`, which must not exist."""
    if template not in _TEMPLATES:
        raise TxfsError(
            "invalid", "Unknown template", template[:100], f"Choose from {', '.join(_TEMPLATES)}."
        )
    name = get_basename(os.path.normpath(directory))
    slug = readme.make_slug(name)
    package = slug.replace("-", "_")
    if not package.isidentifier() or keyword.iskeyword(package) or package in sys.stdlib_module_names:
        package = f"app_{package}"
    quoted = json.dumps(" ".join(description.split()), ensure_ascii=False).replace("\x7f", "")
    values = {"slug": slug, "package": package, "description_quoted": quoted}
    files = {}
    for layer in ("generic", template):
        source = (resources.files(__package__) / "templates" / f"{layer}.toml").read_text()
        for path, text in tomllib.loads(source).items():
            files[Template(path).substitute(values)] = Template(text).substitute(values)
    sections = [readme.make_introduction(name, description), *readme.derive_sections(name, files)]
    files[readme.FILE_NAME] = merge_sections("", sections)[0]
    files[work_log.FILE_NAME] = work_log.format_header(name, description)
    writes = [Write(os.path.join(directory, path), text) for path, text in files.items()]
    return [MakeDirectory(directory, only_if_new=True), *writes]
