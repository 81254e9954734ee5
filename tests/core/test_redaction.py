"""Credentials are replaced, and everything else is kept.

Fake tokens are concatenated, so that secret scanners do not report them.
"""

import random
import subprocess
import sys

import pytest

from txfs.core.redaction import PLACEHOLDER, redact

BODY = "aB3dE6gH9jK2" * 3
PEM_START, PEM_END = (f"-----{marker} RSA PRIVATE " + "KEY-----" for marker in ("BEGIN", "END"))
TOKEN_PREFIXES = (
    *(
        "gh" + "p_",
        "gh" + "s_",
        "github" + "_pat_",
        "gl" + "pat-",
        "s" + "k-",
        "sk" + "-proj-",
        "sk" + "-ant-",
    ),
    *("xo" + "xb-", "AI" + "za", "ya" + "29.", "sk" + "_live_", "np" + "m_", "py" + "pi-AgE", "h" + "f_"),
)
# The secret is between « and ».
SECRETS = [
    "API_KEY=«abc» ./deploy.sh",
    "export DB_PASSWORD='«two words»' && make",
    "export DB_PASSWORD='«it'\\''s»' && make",
    'PGPASSWORD="«a \\" b»" psql',
    "PASSWORD=«a\\ b»; ls",
    "PASSWORD=«p@ss&w0rd!» ls",
    "PASSWORD='«$ecret1»' ls",
    "PASSWORD=«abc(def» ls",
    "PASSWORD='«Summer(2024)»' ls",
    'sh -c "AWS_SECRET_ACCESS_KEY=«a/b+c» aws s3 ls"',
    "$env:API_TOKEN = '«abc»'",
    "os.environ['API_KEY'] = '«abc»'",
    f"MAILGUN_KEY=«{BODY}» make",
    "password: «hunter»\nuser: me",
    '{"user": "me", "clientSecret": "«a b»", "n": 1}',
    '{"password":\n  "«a b»"}',
    'curl -d "{\\"password\\": \\"«a b»\\"}" x',
    "Server=db;Password=«abc»;Database=shop",
    "tool --password «abc» --verbose",
    "tool --token=«abc» run",
    "tool --api-key \\\n  «abc» run",
    "mysql -u root -p«abc» shop",
    "mysqldump -p'«a b»' shop",
    "sshpass -p «abc» ssh -p 22 host",
    "docker login -u me -p «abc» && docker run -p 80:80 x",
    "redis-cli -p 6379 -a «abc» ping",
    "openssl rsa -passin «pass:abc»",
    "aws configure set aws_secret_access_key «abc»",
    "npm config set //registry.example.com/:_authToken «abc»",
    "gh secret set NAME --body '«abc»'",
    "curl -u me:«abc» https://example.com",
    "curl -sSu 'me:«a b»' https://example.com",
    "curl -H 'Authorization: Bearer «abc»' x",
    'curl -H "Authorization: Basic «YTpi==»" x',
    "curl -H 'X-Api-Key: «abc»' x",
    "curl -H 'Cookie: «a=1; b=2»' x",
    "psql postgres://me:«p@ss»@db:5432/shop",
    "redis://:«a/b»@cache",
    "curl 'https://example.com/?a=1&access_token=«abc»&b=2'",
    f"https://example.com/?X-Amz-Signature=«{BODY}»&b=2",
    f"https://hooks.slack.com/services/«T0/B0/{BODY}»",
    "echo «abc» | docker login --password-stdin",
    "printf '%s' '«a b»' | docker login -u me --password-stdin",
    "echo «abc» |\n  sudo -S ls",
    "gh auth login --with-token <<< «abc»",
    "psql -c \"ALTER USER me PASSWORD '«a b»'\"",
    "my password is «hunter2» so log in",
    "my password is «swordfish»",
    'the password for staging is "«two words»", thanks',
    "change the password to «Tr0ub4dor»",
    "log in with password «hunter2» please",
    f"use the API key «{BODY}» for it",
    f"{PEM_START}\n«{BODY}\n{BODY}»\n{PEM_END}\nnext",
    "use «" + "ey" + f"J{BODY}.{BODY}.{BODY}» here",
    "use «" + "AK" + "IA" + "A1B2" * 4 + "» here",
    *(f"use «{prefix}{BODY}» here" for prefix in TOKEN_PREFIXES),
    # Truncated inside the secret.
    "export TOKEN='«two wor»",
    '{"password": "«two wor»',
    "use «gh" + "p_aB3»",
    "use «sk" + "-aB3dE6g»",
    "use «AK" + "IAA1B2»",
    "psql postgres://me:«hunt»",
    f"{PEM_START}\n«{BODY}»",
]
NON_SECRET_TEXTS = [
    "mkdir -p x && cp -pr a b",
    "git checkout " + "3f2a9c1e" * 5,
    "MAX_TOKENS=100 TOKEN=$TOKEN KEY=value make",
    'TOKEN="${TOKEN}" PASSWORD=$(cat file) SECRET="$SECRET" make',
    "TOKEN= make",
    "ssh -p 22 me@host",
    "sort --key=2 -u a:b",
    "mysql -u root -p shop",
    "docker run -u 1000:1000 -p 80:80 image",
    "docker login --password-stdin < file",
    'echo "$TOKEN" | docker login --password-stdin',
    "psql --no-password shop",
    "tool --password-file secrets.txt --token-count 5 --key server.pem",
    "curl -H 'Authorization: Bearer $TOKEN' http://localhost:8080/a@b?page=2",
    'curl -u "$USER:$PASSWORD" https://example.com',
    "git clone ssh://git@example.com:22/a.git",
    "git commit -m 'auth: handle an expired token'",
    "grep -rn password src/ && cat /etc/passwd",
    "grep -n token src/auth_v2/handlers.py",
    "grep 'password' 'a.txt'",
    "pytest tests/test_token.py::test_secret -k auth",
    "token = get_token(user)",
    "token: ${{ secrets.TOKEN }}",
    "if password == other: pass",
    "USE_AUTH=true PWD=/tmp npm_config_cache=x hf_hub_download",
    "pip install sk-learn task-runner",
    "fix the password reset form",
    "the password is too short, and the token is expired.",
    "the password is wrong",
    "pass the token to get_user",
    "rename the api key to API_KEY",
    "the token is `None`",
    "add Bearer authentication",
    "set token expiry to one hour, and add password validation",
]


def remove_markers(template):
    return template.replace("«", "").replace("»", "")


@pytest.mark.parametrize("template", SECRETS, ids=range(len(SECRETS)))
def test_secret_is_replaced(template):
    expected = template.partition("«")[0] + PLACEHOLDER + template.partition("»")[2]
    assert redact(remove_markers(template)) == expected
    assert redact(expected) == expected


@pytest.mark.parametrize("text", NON_SECRET_TEXTS)
def test_ordinary_text_is_unchanged(text):
    assert redact(text) == text


def test_redaction_is_idempotent_on_spliced_fragments():
    generator = random.Random(0)
    samples = [*map(remove_markers, SECRETS), *NON_SECRET_TEXTS]
    for _ in range(2000):
        parts = generator.choices(samples, k=3)
        text = generator.choice(["", " ", "\n"]).join(p[: generator.randint(1, len(p) + 9)] for p in parts)
        assert redact(redacted := redact(text)) == redacted, text


REPEATED_UNITS = [
    *("a", " ", "'", '"', "\\", "-", "key=", "token=$(", "token=a(", "token ", "password is ", "://a:", "a@"),
    *(
        "mysql -p",
        "curl -u ",
        "curl -u a",
        "eyJ",
        "sk-",
        "\\nsk-",
        "echo | sudo -S ",
        "cookie: a=",
        PEM_START,
    ),
]


@pytest.mark.parametrize("length", [20_000, pytest.param(2_000_000, marks=pytest.mark.long)])
def test_repetitive_input_does_not_backtrack(length):
    # A child process, because the timeout cannot interrupt a regular expression in this one.
    script = f"""
from txfs.core.redaction import redact
for unit in {REPEATED_UNITS!r}:
    assert redact("TOKEN=abc\\n" + unit * ({length} // len(unit))).startswith("TOKEN={PLACEHOLDER}")
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=20 + length / 10_000)
