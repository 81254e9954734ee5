"""A command line that writes a secret file is recorded without what it wrote."""

import pytest

from txfs.core.redaction import redact_command


@pytest.mark.parametrize(
    ("command", "path"),
    [
        ("echo plain words >.env", ".env"),
        ("cat >> 'app/.env.local' <<EOF\nplain words\nEOF", "app/.env.local"),
        ("sh -c 'printf words > ~/.aws/credentials'", "~/.aws/credentials"),
        ("echo words | tee -a /srv/tls.pem > /dev/null", "/srv/tls.pem"),
        ("sed -E -i.bak 's/a;b|c/plain words/' .env && make", ".env"),
        ("perl -pi -e 's/a/words/' .env", ".env"),
    ],
)
def test_only_the_path_of_a_written_secret_is_kept(command, path):
    assert redact_command(command) == redact_command(redact_command(command)) == f"[REDACTED] > {path}"


@pytest.mark.parametrize(
    "command",
    [
        "rm .env",
        "source .env && pytest > out.log 2>&1",
        "echo A=1 > .env.example",
        "sed -n 1p .env",
        "node -e 'rows.map(row => row.key)'",
    ],
)
def test_other_commands_are_kept(command):
    assert redact_command(command) == command
