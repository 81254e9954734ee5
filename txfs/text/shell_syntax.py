"""Split a POSIX shell command line into simple commands. Any input parses, in linear time.

`shlex` is not enough: it cannot tell a quoted `>` from a redirection, and knows no heredoc or substitution.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

EXPANSION = re.compile("\0([^\0]*)\0")
"""Matches an expansion in a parsed word. The group is the variable's name, or empty for any other kind."""

_MAX_COMMAND_CHARS = 100_000
_MAX_DEPTH = 30
_UNKNOWN = "\0\0"
_BLANK = re.compile(r"(?:[ \t\r]|\\\n)*+(?:#[^\n]*)?")
_REDIRECTION = re.compile(r"[0-9]*+(<<<|<<-?|>>|>\||<>|[<>]&|[<>](?!\())|(&>>?)")
_SEPARATOR = re.compile(r"&&|\|[|&]?|[;&\n]")
_WORD_PART = re.compile(
    r"""'[^']*'?|"|\\.?|[$<>]\(|`[^`]*`?|\$\{[^}]*\}?|\$\w*|[^ \t\r\n;&|()<>'"\\$`]+""", re.DOTALL
)
_QUOTED_PART = re.compile(r"""\\[\\"$`\n]|\$\(|`[^`]*`?|\$\{[^}]*\}?|\$\w*|[^"\\$`]+|.""", re.DOTALL)


@dataclass(slots=True)
class SimpleCommand:
    """A program with its arguments, unquoted, and its redirections."""

    words: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    """The files that it redirects to."""
    inputs: list[str] = field(default_factory=list)
    """The files, strings and heredocs that it redirects from."""
    is_background: bool = False


@dataclass(slots=True)
class Script:
    """Commands in order of execution. A nested script is a subshell or a command substitution."""

    items: list["SimpleCommand | Script"] = field(default_factory=list)
    is_complete: bool = True
    """False if a part of the text, which may run commands, was not parsed."""

    def iter_commands(self) -> Iterator[SimpleCommand]:
        """Yield the simple commands, including those of nested scripts."""
        for item in self.items:
            yield from item.iter_commands() if isinstance(item, Script) else (item,)


def parse_script(text: str) -> Script:
    """Parse `text`. Reserved words, such as `if` and `do`, are returned as ordinary words."""
    parser = _Parser(text[:_MAX_COMMAND_CHARS].replace("\0", " "))
    script = parser.parse_list(0)
    script.is_complete = parser.is_complete and len(text) <= _MAX_COMMAND_CHARS
    return script


class _Parser:
    def __init__(self, text: str) -> None:
        self.is_complete = True
        self._text = text
        self._index = 0
        self._heredocs: list[tuple[SimpleCommand, str, bool]] = []
        """For each heredoc that starts on the next line: its command, its delimiter, and if it is quoted."""

    def _consume(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self._text, self._index):
            self._index = match.end()
        return match

    def parse_list(self, depth: int) -> Script:
        """Parse to the end of the text or, if `depth` is positive, to the closing parenthesis."""
        script, command = Script(), SimpleCommand()
        if depth > _MAX_DEPTH:
            self._index = len(self._text)
        while self._consume(_BLANK) and self._index < len(self._text):
            if match := self._consume(_REDIRECTION):
                self._parse_redirection(match[1] or match[2], command, script, depth)
            elif match := self._consume(_SEPARATOR):
                command.is_background = match[0] == "&"
                script.items.append(command)
                command = SimpleCommand()
                if match[0] == "\n":
                    self._read_heredocs()
            elif (character := self._text[self._index]) not in "()":
                command.words.append(self._parse_word(script, depth))
            else:
                self._index += 1
                if character == "(":
                    script.items.append(self.parse_list(depth + 1))
                elif depth:
                    break
                else:
                    self.is_complete = False
        else:
            self.is_complete &= not depth
        script.items.append(command)
        return script

    def _parse_redirection(self, operator: str, command: SimpleCommand, script: Script, depth: int) -> None:
        self._consume(_BLANK)
        start, word = self._index, self._parse_word(script, depth)
        if operator in ("<<", "<<-"):
            source = self._text[start : self._index]
            self._heredocs.append((command, word.removeprefix("\\"), source != word or "\\" in source))
        elif ">" not in operator:
            command.inputs.append(word)
        elif operator != ">&" or not (word.isdigit() or word == "-"):
            command.outputs.append(word)

    def _read_heredocs(self) -> None:
        for command, delimiter, is_quoted in self._heredocs:
            start = body_end = self._index
            while self._index < len(self._text):
                line_end = self._text.find("\n", self._index) + 1 or len(self._text)
                line, self._index = self._text[self._index : line_end], line_end
                if line.strip("\t\r\n") == delimiter:
                    break
                body_end = line_end
            command.inputs.append(body := self._text[start:body_end])
            self.is_complete &= is_quoted or not ("$(" in body or "`" in body)
        self._heredocs.clear()

    def _parse_word(self, script: Script, depth: int) -> str:
        parts: list[str] = []
        is_quoted = False
        while match := self._consume(_QUOTED_PART if is_quoted else _WORD_PART):
            part = match[0]
            if part == '"':
                is_quoted = not is_quoted
            elif part in ("$(", "<(", ">(") and (part == "$(" or not is_quoted):
                script.items.append(self.parse_list(depth + 1))
                parts.append(_UNKNOWN)
            elif part[0] == "`":
                script.items.append(self._parse_backticks(part, depth))
                parts.append(_UNKNOWN)
            elif part[0] == "$" and not (is_quoted and part == "$"):
                name = part[1:].strip("{}")
                self.is_complete &= not ("$(" in name or "`" in name)
                parts.append(f"\0{name}\0")
            elif part[0] == "\\" and len(part) == 2:
                is_separator = os.sep == "\\" and part[1].isalnum()
                parts.append(part if is_separator else part[1].strip("\n"))
            elif part[0] == "'" and not is_quoted:
                parts.append(part[1:].removesuffix("'"))
            else:
                is_brace_expansion = not is_quoted and "{" in part and ("," in part or ".." in part)
                parts.append(part + _UNKNOWN if is_brace_expansion else part)
        self.is_complete &= not is_quoted
        return "".join(parts)

    def _parse_backticks(self, part: str, depth: int) -> Script:
        parser = _Parser(part.strip("`") + ")")
        script = parser.parse_list(depth + 1)
        self.is_complete &= parser.is_complete
        return script
