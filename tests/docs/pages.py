"""Parse the manual's Markdown pages into code blocks, tables and transcripts."""

import re
from pathlib import Path

PROJECT_ROOT = Path(__file__).resolve().parents[2]
PAGES = ["README.md", "CHANGELOG.md", "skills/txfs/SKILL.md"]
PAGES += sorted(path.relative_to(PROJECT_ROOT).as_posix() for path in PROJECT_ROOT.glob("docs/**/*.md"))

_CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)


def read_page(page):
    return (PROJECT_ROOT / page).read_text(encoding="utf-8")


def get_code_blocks(page, *languages):
    return [text for language, text in _CODE_BLOCK.findall(read_page(page)) if language in languages]


def find_pages_with_language(language):
    return [page for page in PAGES if get_code_blocks(page, language)]


def strip_code_blocks(page):
    return _CODE_BLOCK.sub("", read_page(page))


def parse_table(page, heading):
    """Return the rows, as lists of cells, of the table whose first column has `heading`."""
    match = re.search(rf"^\| {re.escape(heading)} \|.*\n.*\n((?:\|.*\n)+)", read_page(page), re.M)
    return [[cell.strip() for cell in row.split("|")[1:-1]] for row in match[1].splitlines()]


def find_code_spans(*texts):
    return [span for text in texts for span in re.findall(r"`([^`]+)`", text)]


def parse_transcript(page):
    """Return a (command, expected output) pair for each command in the `console` blocks of `page`."""
    transcript = "".join(get_code_blocks(page, "console"))
    steps = re.findall(r"^\$ (.*\n(?:> .*\n)*)((?:(?!\$ ).*\n)*)", transcript, re.M)
    return [(command.replace("\n> ", "\n").strip(), output) for command, output in steps]
