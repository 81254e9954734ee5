"""Redact credentials in shell commands, prompts and reasons.

Time is linear: each pattern starts at a token boundary, and its repetitions are possessive or bounded.
Closing quotes are optional, because the text may have been truncated inside a secret.
"""

import re
from functools import cache

from txfs.core.options import BUILTIN_DENY_PATTERNS
from txfs.core.patterns import PathMatcher

PLACEHOLDER = "[REDACTED]"

# A value is classified by this many characters, so that a rejected value is not scanned to its end.
_LOOKAHEAD_CHARACTERS = 128
_MAX_PASSES = 8
_MAX_PATH_CHARACTERS = 300

_Span = tuple[int, int]

_REDIRECTION_TARGET = re.compile(r"(?<![=-])>\|?[ \t]*+([^\s;&|<>()]++)")
_EDITOR_ARGUMENTS = re.compile(
    r"(?<![\w-])(?:tee\b|(?:sed|perl)(?:\s++-\w++){0,4}\s++-(?:-in-place|[a-zA-Z]{0,4}i))"
    r"""((?:'[^']*+'|"[^"]*+"|[^\n;&|<>()])*+)"""
)
_SECRET_NAME = re.compile(
    r"(?:pass(?:word|wd|phrase|code)|secret|token|credentials?|apikey|authorization|cookie"
    r"|(?:^|_)(?:pass|auth|jwt|bearer|creds)|_(?:pwd|pw|pat|dsn)"
    r"|(?:api|access|secret|private|signing|encryption|master|license|account|auth|app|client|subscription|deploy"
    r"|service|session|admin|role|crypt|hmac|ssh|aes)_?key(?:_id|_base|_data)?)"
    r"(?:_?\d+|_(?:prod|production|staging|dev|test|live|old|new|value|b64|base64|hash))?$"
)
# These names usually have other values (`sort --key=2`, `CACHE_KEY=v1`), so the value decides.
_AMBIGUOUS_NAME = re.compile(
    r"(?:^|_)(?:keys?|sig|signature|pwd|salt|code|session|sessionid|sid|secrets|tokens)$"
)
_RANDOM_VALUE = re.compile(r"(?=\D*+\d)(?=[^A-Za-z]*+[A-Za-z])(?![./~])[\w+/%-]{12,}+=*+")
_PASSWORD_VALUE = re.compile(r"(?=\D*+\d)(?=[^A-Za-z]*+[A-Za-z])[^\s/.=-]{6,}+\.?")
_IDENTIFIER = re.compile(r"(?:[a-z]++(?:_[a-z]++)++|[A-Z]++(?:_[A-Z]++)++)(?:\(\))?[.,]?")
_WORD_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[.-]")
_NAME = re.compile(
    r"(?<![\w.$-])(?P<name>[\w.-]++)(?P<quote>\\?[\"']\]?|\*\*|`)?"
    r"(?P<separator>[ \t]*+(?::=|=>|=(?![=~])|:(?![:/]))(?:\*\*)?[ \t]*+(?:\r?\n[ \t]*+(?=[\"']))?"
    r"|[ \t]++(?:\\\n[ \t]*+)?)"
)
_QUOTED_VALUE = re.compile(
    r"""\$?'((?:[^']++|'\\''|'"'"')*+)|"((?:[^"\\]++|\\.?)*+)|\\"((?:[^"\\]++|\\(?!"))*+)|`([^`\s]++)`""",
    re.DOTALL,
)
_BARE_VALUE = re.compile(r"""((?:[^\s"'`\\;&|<>]++|\\[^"\n]|[;&|](?![\w.-]{1,64}=)(?=\w)|["'](?=\w))++)""")
# Variable references, flags and expressions. Single quotes make `$` literal.
_NOT_A_SECRET = re.compile(
    r"(?<!')\$[A-Za-z_]\w*+|\$[A-Z_]++|\$\{\w++\}|\$\(.*|\$?\{\{.*|%\w++%|\$env:\w++|\$\d"
    r"|(?i:true|false|null|none|yes|no)[,)}]*+|[01]|\*++|[{\[(]"
    r"|(?<= )[a-z_.]++[(\[].*|(?:os|process)\.(?:env|getenv).*",
    re.DOTALL,
)
_PLAIN_WORD = re.compile(r"[(\[]?[A-Za-z]?[a-z]*+(?:['-][a-z]++)*+[.,:!?)\]]*+")
_END_OF_LINE = re.compile(r"""[ \t]*+(?:[\r\n"']|\Z)""")
_AUTH_SCHEME = re.compile(r"(?i:bearer|basic|token|digest|negotiate|ntlm|apikey|bot|key)[ \t]++")
_HEADER_VALUE = re.compile(r"""((?:[^\r\n"'\\]++|(?<==)"[^"\s;]*+")++)""")
_COOKIE_PAIR = re.compile(r"[\w.-]++=")
_PROSE_VERB = re.compile(r"(?:(?:for|of|on)(?: [\w.@-]++){1,3}? )?(?:is|was|to)(?: now)?:?[ \t]++")
_PROSE_STATE = re.compile(
    r"(?:\w+(?:ed|ing|ble)|wrong|(?:in)?correct|(?:in)?valid|empty|blank|null|set|unset|weak|strong|short|long|bad"
    r"|fine|ok|good|right|gone|lost|stale|old|new|hidden|shown|sent|broken|optional|secret|safe|(?:in)?secure"
    r"|unknown|public|private|present|absent|there|here|it|this|that|what|now)[.,!?]*"
)
_SETTER = re.compile(r"\b(?:config(?:ure)? set|setx|setenv|ENV|set(?= -))(?: +-{1,2}\w{1,16}){0,3} +\Z")
_PRIVATE_KEY_BODY = (
    r"-----BEGIN [A-Z0-9 ]{0,32}PRIVATE KEY(?: BLOCK)?-----\s*+((?:[^-\s]++|\s++(?!-----)|-(?!----))++)"
)
_TOKEN_FORMATS = (
    r"(?:gh[pousr]_|github_pat_|gl(?:pat|dt|rt|ptt|cbt|oas)-|sk-(?:ant|proj|svcacct|admin|or)-|xox[abeprs]-|xapp-\d"
    r"|[sr]k_(?:live|test)_|whsec_|pypi-Ag|dckr_pat_|do[opr]_v1_|shp(?:at|ss|ca)_|GOCSPX-|AIza|lin_api_|sntry[su]_"
    r"|AGE-SECRET-KEY-|tskey-|glsa_|sbp_|PMAK-)[\w-]++",
    r"(?:sk-|npm_|hf_|gsk_|xai-|r8_|pplx-|dapi|ntn_)(?:[A-Za-z0-9]{20}[\w-]*+|(?=[a-z]*+[A-Z0-9])[A-Za-z0-9]{6,}+…?\Z)",
    r"sk-(?=[a-z_-]{0,32}[A-Z])[\w-]{32,}+",
    r"A[KS]IA(?:[A-Z0-9]{16}|[A-Z0-9]{2,15}…?\Z)",
    r"(?:ya29|hvs)\.[\w.-]{8,}+|SG\.[\w-]{16}[\w.-]*+",
    r"eyJ[\w-]{8,}+(?:\.[\w-]++){0,4}",
)
# Group 1 of each pattern is the secret.
_SECRET_PATTERNS = tuple(
    re.compile(pattern)
    for pattern in (
        _PRIVATE_KEY_BODY,
        rf"(?:(?<![\w-])|(?<=\\n)|(?<=\s-[a-zA-Z]))({'|'.join(_TOKEN_FORMATS)})",
        r"""://[^\s:/@"']*+:(?!\d{1,5}[/?#])((?:[^\s@"':]++|:(?!//))++(?:@[^\s@/"']*+(?=@))*+)@""",
        r"""://[\w.-]++:((?![\d$<{])[^\s@/"':]++)\Z""",
        r"://([\w-]{20,}+)@",
        r"(?:hooks\.slack\.com/services/|discord(?:app)?\.com/api/webhooks/|api\.telegram\.org/bot)([\w/:-]++)",
        r"\b[Bb]earer[ \t]++((?=[A-Za-z._-]{0,64}\d)[\w.~+/=-]{8,}+)",
        r"(?i:\bidentified (?:with \w++ )?by|\bpassword)[ \t]++'(?=\S)([^'\n]++)",
    )
)
_PASSWORD_FLAGS = {
    program: re.compile(rf"(?<=\s)(?:{flag})")
    for programs, flag in (
        (
            "mysql mysqldump mysqladmin mysqlimport mysqlcheck mariadb mariadb-dump 7z 7za 7zz rar unrar",
            r"-p(?=\S)",
        ),
        ("sshpass login mongo mongosh mongodump mongorestore mongoexport mongoimport twine", r"-p *+"),
        ("zip unzip sqlcmd bcp mosquitto_pub mosquitto_sub ipmitool", r"-P *+"),
        ("redis-cli valkey-cli", r"-a ++"),
        ("ldapsearch ldapadd ldapmodify ldapdelete add-generic-password", r"-w ++"),
        ("ssh-keygen", r"-[NP] ++"),
        ("openssl", r"-k ++|-pass(?:in|out) ++(?=pass:)"),
        ("secret", r"(?:-b|--body|--value)[ =]|--from-literal=[\w.-]++="),
        ("curl", r"-b ++|--oauth2-bearer ++"),
    )
    for program in programs.split()
}
_USER_PASSWORD_PROGRAMS = frozenset({"curl", "http", "https", "xh", "lftp", "smbclient"})
_USER_FLAG = re.compile(
    r"""(?<=\s)(?:-[a-zA-Z]{0,8}[uUa] *+|--(?:proxy-)?user[ =])(["']?)[^\s:%"']*+[:%](?!//)"""
)
_COMMAND = re.compile(r"""(?:[^\n;&|"'\\]++|\\.?|"(?:[^"\\\n]++|\\.)*+"?|'[^'\n]*+'?)++""", re.DOTALL)
_PROGRAM = re.compile(r"(?<![\w.-])[\w-]++(?=(?:\.exe)?\s)")
_STDIN_READER = re.compile(
    r"--(?:password-stdin|with-token|passphrase-fd)|\bsudo -\w{0,4}S|\bchpasswd\b|\bpasswd --stdin"
    r"|\bsecret (?:set|put)\b"
)
_STDIN_WRITER = re.compile(r"""\b(?:echo(?: ++-[neE]++)*+|printf(?: ++["']?%s(?:\\n)?["']?)?) ++""")
_HERE_STRING = re.compile(r"<<< *+")


def redact(text: str) -> str:
    """Return `text` with each credential replaced by `PLACEHOLDER`. Call it before truncating `text`."""
    # Replacing a secret that contains a quote changes how the rest is parsed, so repeat to a fixed point.
    for _ in range(_MAX_PASSES):
        previous, text = text, _replace_secrets(text)
        if text == previous:
            break
    return text


def redact_command(command: str) -> str:
    """Like `redact`. Of a command that writes a secret file, and may spell it out, keep only the path."""
    targets = (*_REDIRECTION_TARGET.findall(command), *_EDITOR_ARGUMENTS.findall(command))
    for words in filter(None, map(str.split, targets)):
        path = words[-1].strip("\"'")[-_MAX_PATH_CHARACTERS:]
        if has_secret_name(path):
            return f"{PLACEHOLDER} > {redact(path)}"
    return redact(command)


def has_secret_name(path: str) -> bool:
    """Return whether the built-in `deny` patterns match the file `path`, whatever its root."""
    return _compile_secret_patterns().match(path.lower().replace("\\", "/").lstrip("/"), is_directory=False)


@cache
def _compile_secret_patterns() -> PathMatcher:
    return PathMatcher(BUILTIN_DENY_PATTERNS)


def _replace_secrets(text: str) -> str:
    spans = [match.span(1) for pattern in _SECRET_PATTERNS for match in pattern.finditer(text)]
    spans += _find_named_secrets(text) + _find_argument_secrets(text)
    parts: list[str] = []
    position = 0
    for start, end in sorted(span for span in spans if not _NOT_A_SECRET.fullmatch(text, *span)):
        if not parts or start > position:
            parts += text[position:start], PLACEHOLDER
        position = max(position, end)
    return "".join([*parts, text[position:]])


def _match_value(text: str, position: int) -> _Span:
    """Return the span of the value at `position`. It is empty for a reference, such as `$TOKEN`."""
    if _NOT_A_SECRET.fullmatch(text, *_match_word(text, position, position + _LOOKAHEAD_CHARACTERS)):
        return position, position
    return _match_word(text, position, len(text))


def _match_word(text: str, position: int, end: int) -> _Span:
    """Return the span of the shell word or string literal at `position`, without its quotes."""
    match = _QUOTED_VALUE.match(text, position, end) or _BARE_VALUE.match(text, position, end)
    return match.span(match.lastindex or 0) if match else (position, position)


def _find_named_secrets(text: str) -> list[_Span]:
    """Find values after a secret-like name: in assignments, options, headers, query strings and prose."""
    spans: list[_Span] = []
    position = 0
    while match := _NAME.search(text, position):
        position = match.end()
        name = _WORD_BOUNDARY.sub("_", match["name"][-64:]).lower()
        if _SECRET_NAME.search(name):
            start, end = _match_secret_value(text, match, name)
        elif _AMBIGUOUS_NAME.search(name):
            start, end = _match_random_value(text, position)
        else:
            continue
        if start < end:
            spans.append((start, end))
            position = end
    return spans


def _match_random_value(text: str, position: int, pattern: re.Pattern[str] = _RANDOM_VALUE) -> _Span:
    verb = _PROSE_VERB.match(text, position)
    position = verb.end() if verb else position
    is_random = pattern.fullmatch(text, *_match_word(text, position, position + _LOOKAHEAD_CHARACTERS))
    return _match_value(text, position) if is_random else (position, position)


def _match_secret_value(text: str, match: re.Match[str], name: str) -> _Span:
    position, separator = match.end(), match["separator"]
    no_value = (position, position)
    if separator.strip(" \t\\\n"):
        if separator.startswith("= "):  # `TOKEN= command` clears the variable.
            return no_value
        if name.endswith("cookie") and _COOKIE_PAIR.match(text, position):
            header = _HEADER_VALUE.match(text, position)
            return header.span() if header else no_value
        if scheme := _AUTH_SCHEME.match(text, position):
            return _match_value(text, scheme.end())
        start, end = _match_value(text, position)
        is_label = separator.startswith(": ") and not match["quote"] and start == position
        if is_label and _PLAIN_WORD.fullmatch(text, start, end) and not _END_OF_LINE.match(text, end):
            return no_value  # "auth: handle an expired session"
        return start, end
    if name.startswith("_") or _SETTER.search(text, max(0, match.start() - 96), match.start()):
        return no_value if text.startswith("-", position) or "_no_" in name else _match_value(text, position)
    return _match_prose_value(text, position, name)


def _match_prose_value(text: str, position: int, name: str) -> _Span:
    """Match the X of "the password is X", unless it is an ordinary word of the sentence."""
    no_value = (position, position)
    verb = _PROSE_VERB.match(text, position)
    if not verb:
        return _match_random_value(text, position, _PASSWORD_VALUE if "pass" in name else _RANDOM_VALUE)
    start, end = _match_value(text, verb.end())
    if start == verb.end() and _IDENTIFIER.fullmatch(text, start, end):
        return no_value
    if start > verb.end() or not _PLAIN_WORD.fullmatch(text, start, end):
        return start, end
    is_last_word = text[start:end].endswith((".", ",")) or _END_OF_LINE.match(text, end)
    is_password = (
        "pass" in name and "to" not in verb[0].split() and not _PROSE_STATE.fullmatch(text, start, end)
    )
    return (start, end) if is_last_word and is_password else no_value


def _find_argument_secrets(text: str) -> list[_Span]:
    """Find arguments that are secret because of the program that receives them."""
    spans: list[_Span] = []
    previous = (0, 0)
    for command in _COMMAND.finditer(text):
        start, end = command.span()
        programs = {match[0]: match.end() for match in reversed(list(_PROGRAM.finditer(text, start, end)))}
        for program in programs.keys() & _PASSWORD_FLAGS.keys():
            flag_spans = _find_values(text, _PASSWORD_FLAGS[program], programs[program], end)
            spans += flag_spans[:1] if program == "sshpass" else flag_spans  # A later -p is the port of ssh.
        if programs.keys() & _USER_PASSWORD_PROGRAMS:
            spans += _find_user_passwords(text, start, end)
        if _STDIN_READER.search(text, start, end):
            spans += _find_values(text, _HERE_STRING, start, end)
            if text[previous[1] : start].strip() == "|":
                spans += _find_values(text, _STDIN_WRITER, *previous)
        if not command[0].isspace():
            previous = (start, end)
    return [(start, end) for start, end in spans if start < end]


def _find_values(text: str, prefix: re.Pattern[str], position: int, end: int) -> list[_Span]:
    spans = []
    while match := prefix.search(text, position, end):
        spans.append(_match_value(text, match.end()))
        position = spans[-1][1]
    return spans


def _find_user_passwords(text: str, position: int, end: int) -> list[_Span]:
    spans = []
    while match := _USER_FLAG.search(text, position, end):
        position = max(match.end(), _match_value(text, match.start(1) if match[1] else match.end())[1])
        spans.append((match.end(), position))
    return spans
