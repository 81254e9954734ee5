"""Check that the manual's tables, links and generated pages match the source."""

import dataclasses
import re
import runpy
import tomllib
from itertools import pairwise, product
from typing import get_args

import pytest
import yaml

import txfs
from tests.docs import pages
from tests.docs.pages import PROJECT_ROOT, find_code_spans, parse_table
from txfs.cli.app import app
from txfs.cli.context import make_shared_options
from txfs.core import config
from txfs.core.config.loader import VARIABLE_ALIASES
from txfs.core.config.settings import SETTING_NAMES
from txfs.core.errors import ErrorCode
from txfs.core.model import CHANGE_KINDS
from txfs.core.options import BUILTIN_DENY_PATTERNS, BUILTIN_READ_ONLY_PATTERNS

CONFIGURATION_PAGE = "docs/reference/configuration.md"


def get_first_column(page, heading):
    return sorted(find_code_spans(*(row[0] for row in parse_table(page, heading))))


def get_long_flags(parameters):
    return {name for parameter in parameters for name in parameter.opts if name.startswith("--")}


def test_generated_pages_are_current():
    for path, text in runpy.run_path(PROJECT_ROOT / "docs/generate.py")["render_pages"]().items():
        assert pages.read_page(path) == text, f"{path.name} is stale. Run: python docs/generate.py"


def test_skill_has_valid_front_matter():
    prefix, front_matter, _ = pages.read_page("skills/txfs/SKILL.md").split("---\n", 2)
    fields = yaml.safe_load(front_matter)
    assert (prefix, fields["name"]) == ("", "txfs")
    assert 0 < len(fields["description"]) <= 1024


@pytest.mark.parametrize("page", pages.PAGES)
def test_links_and_named_files_exist(page):
    for target, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", pages.strip_code_blocks(page)):
        file = (PROJECT_ROOT / page).parent / target if target else PROJECT_ROOT / page
        assert file.is_file(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", pages.strip_code_blocks(file), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], target
    for name in find_code_spans(pages.strip_code_blocks(page)):
        if re.fullmatch(r"(txfs|tests|docs|migrations)/[\w/.]+", name):
            assert (PROJECT_ROOT / name).exists(), name


def test_readme_lists_every_page():
    listed = [re.search(r"\((.*)\)", row[1])[1] for row in parse_table("README.md", "Section")]
    assert sorted(listed) == [page for page in pages.PAGES if page.startswith("docs/")]


def test_changelog_has_current_version():
    assert f"\n## {txfs.__version__}\n" in pages.read_page("CHANGELOG.md")


def test_every_command_and_option_is_documented():
    documented = {
        row[0].strip("`").split()[1]: set(find_code_spans(row[1]))
        for row in parse_table("docs/reference/commands.md", "Command")
    }
    shared = get_long_flags(make_shared_options()) | {"--json"}
    actual = {
        name: get_long_flags(app.get_command(None, name).params) - shared for name in app.list_commands(None)
    }
    assert documented == actual | {"serve": set()}


def test_every_setting_and_flag_is_documented():
    assert get_first_column(CONFIGURATION_PAGE, "Setting") == sorted(SETTING_NAMES)
    flags = set(find_code_spans(*(row[1] for row in parse_table(CONFIGURATION_PAGE, "Setting")))) - {"DIR..."}
    assert flags == get_long_flags(app.get_command(None, "serve").params)
    assert get_first_column(CONFIGURATION_PAGE, "Variable") == sorted(VARIABLE_ALIASES)
    assert get_first_column(CONFIGURATION_PAGE, "User key") == sorted(
        f.name for f in dataclasses.fields(config.User)
    )


def test_documented_defaults_match_settings():
    rows = [(row[0].strip("`"), row[2]) for row in parse_table(CONFIGURATION_PAGE, "Setting")]
    documented = {name: default.strip("`") for name, default in rows if re.fullmatch(r"`[^`]+`", default)}
    assert documented.pop("read_only_paths") == ", ".join(BUILTIN_READ_ONLY_PATTERNS)
    assert config.load_settings(documented, serving=True) == config.load_settings(
        {"store": config.Settings.store, "key_file": config.Settings.key_file}
    )


def test_every_builtin_deny_pattern_is_documented():
    documented = find_code_spans(*(row[1] for row in parse_table(CONFIGURATION_PAGE, "Denied by default")))
    assert sorted(documented) == sorted(BUILTIN_DENY_PATTERNS)


def test_every_error_code_is_documented():
    assert get_first_column("docs/reference/tools.md", "Code") == sorted(get_args(ErrorCode))


def test_every_change_kind_is_documented():
    assert get_first_column("docs/guides/undo.md", "Kind") == sorted(CHANGE_KINDS)


def test_documented_workspace_methods_exist():
    methods = find_code_spans(*(row[1] for row in parse_table("docs/reference/python.md", "Area")))
    assert methods and [name for name in methods if not hasattr(txfs.Workspace, name)] == []


def test_documented_layers_match_import_contract():
    contracts = tomllib.loads(pages.read_page("pyproject.toml"))["tool"]["importlinter"]["contracts"]
    (layers,) = (contract["layers"] for contract in contracts if "layers" in contract)
    documented = [find_code_spans(row[0]) for row in parse_table("docs/architecture.md", "In `txfs/`")]
    assert documented == [re.findall(r"\w+", layer) for layer in layers]
    (diagram,) = (
        text for text in pages.get_code_blocks("docs/architecture.md", "mermaid") if "flowchart" in text
    )
    chains = [line.strip().split(" --> ") for line in diagram.splitlines()[1:]]
    expected_edges = {edge for upper, lower in pairwise(documented) for edge in product(upper, lower)}
    assert {edge for chain in chains for edge in pairwise(chain)} == expected_edges
