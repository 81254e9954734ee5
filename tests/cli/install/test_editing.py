"""Configuration edits preserve everything other than the txfs entries."""

import json
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import raises_code
from txfs.cli.install.clients import CLIENTS, HOOKS
from txfs.cli.install.command_line import ServeArguments
from txfs.cli.install.jsonc import JsonDocument
from txfs.cli.install.setup import ClientSetup

SERVE_ARGUMENTS = ServeArguments(["/my project"])


def apply_edits(edits, text):
    data = text.encode() if isinstance(text, str) else text
    for edit in edits:
        data = edit.apply_to(data)
    return data.decode()


def apply_install(client, text, arguments=SERVE_ARGUMENTS, components=("server",)):
    edits = ClientSetup(client, None).plan_install(arguments, {}, with_hooks=True)
    return apply_edits([edit for edit in edits if edit.component in components], text)


def apply_uninstall(client, text, components=("server",)):
    return apply_edits(
        [
            edit
            for edit in ClientSetup(client, None).plan_uninstall(only_hooks=False)
            if edit.component in components
        ],
        text,
    )


COMMENTED_JSON = """\
// My settings
{
\t/* the theme, "dark" */ "theme": "a // b /* c */", // at night
\t"mcpServers": {
\t\t"other": {"command": "npx", "n": 1.50e3, "é": "\\u00e9"} // keep me
\t},
\t"hooks": {
\t\t"BeforeTool": [
\t\t\t{"matcher": "x", "hooks": [{"type": "command", "command": "echo txfs hook gemini"}]},
\t\t],
\t},
}
"""


@pytest.mark.parametrize(
    "original",
    [
        COMMENTED_JSON,
        COMMENTED_JSON.replace("\n", "\r\n"),
        "\ufeff" + COMMENTED_JSON,
        '{"a":1,"b":[1,2]}',
        '{\n    "a": 1\n}',
        "{}\n",
        "{ // nothing yet\n}\n",
    ],
)
def test_json_is_unchanged_after_install_and_uninstall(original):
    all_parts = ("server", "hooks")
    text = apply_install("gemini", original, components=all_parts)
    before, after = JsonDocument(original).value, JsonDocument(text).value
    assert after["mcpServers"]["txfs"]["args"][-2:] == ["serve", "/my project"]
    assert set(after["hooks"]) == set(HOOKS["gemini"].events)
    assert all(after[key] == value for key, value in before.items() if key not in ("hooks", "mcpServers"))
    assert text.count("\r\n") in (0, text.count("\n"))
    assert apply_install("gemini", text, components=all_parts) == text
    assert apply_uninstall("gemini", text, components=all_parts) == original


values = st.recursive(
    st.none() | st.integers() | st.text('/*"\\,}]\né', max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text('ab/"', max_size=2), inner, max_size=3)
    ),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    st.dictionaries(st.sampled_from("abc"), values, min_size=1), st.sampled_from([None, 2]), values, st.data()
)
def test_json_edits_agree_with_the_standard_parser(model, indent, value, data):
    document = JsonDocument(json.dumps(model, indent=indent))
    for key in data.draw(st.lists(st.sampled_from("abcd"), max_size=4)):
        if key in model:
            document.remove((key,))
            del model[key]
        else:
            document.set((key, "inner", 0), value)
            model[key] = {"inner": [value]}
        assert json.loads(document.text) == model


TOML = """\
# Mine
model = "o3"  # the usual

[mcp_servers.other]
command = 'npx'

[tui]
theme = "dark"
"""


@pytest.mark.parametrize(
    "original",
    [
        TOML,
        TOML.replace("\n", "\r\n"),
        'model = "o3"',
        'mcp_servers = { other = { command = "npx" } }\n',
        "",
    ],
)
def test_toml_keeps_its_comments_and_values(original):
    text = apply_install("codex", original)
    value = tomllib.loads(text)
    assert value["mcp_servers"].pop("txfs")["args"][-2:] == ["serve", "/my project"]
    assert value == {"mcp_servers": {}} | tomllib.loads(original)
    assert text.count("\r\n") in (0, text.count("\n"))
    assert apply_install("codex", text) == text
    assert apply_uninstall("codex", text) in (original, original + "\n") or "{" in original
    assert tomllib.loads(apply_uninstall("codex", text)) == tomllib.loads(original)


def test_uninstall_preserves_comment_on_next_table():
    text = apply_install("codex", "") + '\n# Colours\n[tui]\ntheme = "dark"\n'
    assert apply_uninstall("codex", text).strip() == '# Colours\n[tui]\ntheme = "dark"'


def test_dotted_keys_after_the_entry_stay_at_the_top_level():
    text = apply_install("codex", 'mcp_servers.other.command = "npx"\nmodel = "o3"\n')
    assert tomllib.loads(text)["model"] == "o3"
    assert set(tomllib.loads(text)["mcp_servers"]) == {"other", "txfs"}


@pytest.mark.parametrize(
    ("client", "content"),
    [
        ("cursor", '{"mcpServers": {'),
        ("cursor", '{"a": 1} /* never closed'),
        ("cursor", "[]"),
        ("cursor", "null"),
        ("cursor", '{"mcpServers": null}'),
        ("cursor", '{"mcpServers": []}'),
        ("cursor", '{"mcpServers": {"txfs": {"url": "http://127.0.0.1:3000/mcp"}}}'),
        ("cursor", "{}".encode("utf-16")),
        pytest.param("cursor", "[" * 100_000, id="deep"),
        ("codex", "[mcp_servers"),
        ("codex", "mcp_servers = 3"),
    ],
)
def test_malformed_config_is_rejected(client, content):
    with raises_code("invalid") as caught:
        apply_install(client, content)
    assert caught.value.path == CLIENTS[client].location.get_path(None)


def test_install_preserves_user_keys_in_server_entry():
    original = '{"mcpServers": {"txfs": {"command": "old", "env": {"A": "1"}, /* why */ "args": []}}}'
    text = apply_install("claude", original)
    assert '"env": {"A": "1"}, /* why */' in text
    assert (
        JsonDocument(text).value["mcpServers"]["txfs"]["command"] == SERVE_ARGUMENTS.build_server_command()[0]
    )


@pytest.mark.parametrize(
    "old", ["txfs hook claude", "'/old place/txfs' hook claude", "/bin/python3.12 -m txfs hook claude"]
)
def test_old_hook_is_replaced_and_sibling_hooks_are_preserved(old):
    lint = {"type": "command", "command": "not-txfs hook claude"}
    groups = [{"hooks": [{"type": "command", "command": old}, lint]}]
    text = apply_install("claude", json.dumps({"hooks": {"Stop": groups}}), components=("hooks",))
    other_group, txfs_group = json.loads(text)["hooks"]["Stop"]
    assert other_group == {"hooks": [lint]}
    assert txfs_group["hooks"][0]["command"].endswith(" hook claude '/my project'")
    assert json.loads(apply_uninstall("claude", text, components=("hooks",))) == {
        "hooks": {"Stop": [other_group]}
    }


def test_cursor_gets_no_permission_hooks():
    document = json.loads(apply_install("cursor", "", components=("hooks",)))
    assert document["version"] == 1
    expected_events = {"beforeSubmitPrompt", "postToolUse", "postToolUseFailure", "stop", "sessionEnd"}
    assert set(document["hooks"]) == expected_events
