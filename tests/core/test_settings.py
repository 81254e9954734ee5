"""The precedence of flags, the environment and the config file, and errors that name their source."""

import pytest

from tests.support import raises_code
from txfs.core import config

FILES = {
    "c.toml": 'max-file-size-bytes = "1MiB"\nroots = ["here"]\ndeny = ["a"]\n',
    "c.yaml": "max_file_size_bytes: 1048576\nworkspace_root: here\ndeny: [a]\n",
    "c.json": '\ufeff{"max_file_size_bytes": 1048576,\r\n"roots": ["here"], "deny": ["a"]}',
}


@pytest.mark.parametrize("name", FILES)
def test_toml_yaml_and_json_files_load_alike(tmp_path, name):
    (tmp_path / name).write_text(FILES[name], encoding="utf-8")
    settings = config.load_settings({"config": str(tmp_path / name)}, serving=True)
    assert (settings.max_file_size_bytes, settings.roots) == (2**20, (str(tmp_path / "here"),))
    assert settings.options.closed_files == (str(tmp_path / name),)


def test_flags_override_environment_and_file_but_deny_accumulates(store, monkeypatch):
    (store / "config.toml").write_text('port = 1\nhost = "file"\nsession = "file"\ndeny = ["a"]\n')
    for name, value in {"PORT": "2", "HOST": "variable", "DENY": "b,c"}.items():
        monkeypatch.setenv(f"TXFS_{name}", value)
    settings = config.load_settings({"port": "3", "deny": ("d",)}, serving=True)
    assert (settings.port, settings.host, settings.session) == (3, "variable", "file")
    assert settings.deny == ("a", "b", "c", "d")


def test_variable_aliases_are_read(root, monkeypatch):
    variables = {"ALLOWED_BASE_DIR": str(root), "TRANSPORT": "sse", "PORT": "8"}
    variables |= {
        "WORKSPACE_MCP_MAX_FILE_SIZE_BYTES": "9",
        "WORKSPACE_MCP_REQUIRE_OVERWRITE_CONFIRMATION": "false",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    settings = config.load_settings(serving=True)
    assert (settings.roots, settings.transport, settings.port) == ((str(root),), "sse", 8)
    assert settings.max_file_size_bytes == 9
    assert not settings.require_overwrite_confirmation


@pytest.mark.parametrize(
    ("file", "variables", "flags", "expected_texts"),
    [
        ("read_olny = true", {}, {}, ["config.toml", "Did you mean `read_only`"]),
        ("port = 70000", {}, {}, ["config.toml", "`port`"]),
        ("[users.a]\nroot = 'x'", {}, {}, ["users.a", "`roots`"]),
        ("[users.a]\nread_only = 'perhaps'", {}, {}, ["`users.a.read_only`", "boolean"]),
        ("[users.A]", {}, {}, ["`users.A`", "lower-case"]),
        ("users = {a = 1}", {}, {}, ["`users.a`", "table"]),
        ("deny = ['[z-a]']", {}, {}, ["`deny`", "Not a valid pattern"]),
        ("deny = ['*.{a,b}']", {}, {}, ["braces"]),
        ("not toml", {}, {}, ["parse", "line 1"]),
        ("", {"TXFS_READONLY": "1"}, {}, ["TXFS_READONLY", "TXFS_READ_ONLY"]),
        ("", {"TXFS_READ_ONLY": "perhaps"}, {}, ["TXFS_READ_ONLY", "boolean"]),
        ("", {}, {"max_store_bytes": "lots"}, ["--max-store-bytes", "10MiB"]),
    ],
)
def test_invalid_setting_error_names_its_source(store, monkeypatch, file, variables, flags, expected_texts):
    (store / "config.toml").write_text(file)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with raises_code("invalid") as caught:
        config.load_settings(flags, serving=True)
    assert all(text in str(caught.value) for text in expected_texts), str(caught.value)


def test_config_file_in_current_directory_is_ignored(root, monkeypatch):
    (root / "config.toml").write_text("read_only = true")
    monkeypatch.chdir(root)
    assert not config.load_settings().read_only
