"""Small tables about the store itself: known roots, problems for `status` to report, and counters."""

import hashlib
import json
import os
import time
from dataclasses import asdict, dataclass
from typing import Literal

from sqlalchemy import delete, select

from txfs.core.options import AccessRules, ServedRules
from txfs.core.paths import escape_surrogates
from txfs.core.redaction import redact
from txfs.store.database import TableStore
from txfs.store.schema import counters, problems, roots
from txfs.store.statements import Insert, Statement, param, replace_row

_PROBLEM_RETENTION_SECONDS = 7 * 24 * 3600

CounterName = Literal[
    "cap",
    "pruned_at",
    "size_after_pruning",
    "kept_bytes",
    "size_after_backup_pruning",
    "backup_bytes",
    "key_id",
    "has_key_failed",
]


@dataclass(frozen=True, slots=True)
class Problem:
    """A failure or warning that `status` reports."""

    time: float
    path: str
    message: str


_insert_root = Insert(roots, on_conflict=replace_row)
_insert_problem = Insert(problems, generate_id=True)
_insert_counter = Insert(counters, on_conflict=replace_row)
_select_roots = Statement(lambda: select(roots))
_select_counters = Statement(lambda: select(counters))
_select_counter = Statement(lambda: select(counters.c.value).where(counters.c.name == param("name")))
_select_problems = Statement(
    lambda: select(problems).where(problems.c.time >= param("since")).order_by(problems.c.id.desc())
)
_delete_problems = Statement(lambda: delete(problems).where(problems.c.time < param("before")))


def _encode_rules(rules: ServedRules) -> str:
    config = {"path": rules.config_path, **asdict(rules.configured)}
    return json.dumps({**asdict(rules.explicit), "config": config})


def _decode_rules(text: str) -> ServedRules:
    settings = json.loads(text)
    config = settings.pop("config", {})
    config_path = config.pop("path", None)
    return ServedRules(AccessRules(**settings), AccessRules(**config), config_path)


def _make_reflog_key(root: str, git_directory: str) -> str:
    """A hash, so that `forget` has no path to erase here."""
    return "reflog " + hashlib.sha256(os.fsencode(f"{root}\0{git_directory}")).hexdigest()[:32]


class MetadataStore(TableStore):
    """Reads and writes roots, problems and counters."""

    def get_roots(self) -> dict[str, ServedRules]:
        """Return each directory that has been served, with the access rules of its last server."""
        return {os.fsdecode(path): _decode_rules(rules) for path, rules in self._db.fetch_all(_select_roots)}

    def register_root(self, path: str, rules: ServedRules) -> None:
        """Record that `path` is served with `rules`. Writes only if they differ from the stored ones."""
        encoded = _encode_rules(rules)
        if self.get_roots().get(path) != _decode_rules(encoded):
            self._db.insert(_insert_root, os.fsencode(path), encoded)

    def list_problems(self) -> list[Problem]:
        """Return the problems of the last week, newest first."""
        rows = self._db.fetch_all(_select_problems, since=time.time() - _PROBLEM_RETENTION_SECONDS)
        return [Problem(timestamp, os.fsdecode(path), message) for _, timestamp, path, message in rows]

    def report_problem(self, path: str, message: str) -> None:
        """Record a problem with a redacted `message`, and delete the expired ones."""
        with self._db.transaction():
            self._db.execute(_delete_problems, before=time.time() - _PROBLEM_RETENTION_SECONDS)
            message = escape_surrogates(redact(message))
            self._db.insert(_insert_problem, time.time(), os.fsencode(path), message)

    def get_counters(self) -> dict[CounterName, int]:
        """Return the pruning statistics that the store's processes share."""
        return dict(self._db.fetch_all(_select_counters))

    def set_counters(self, values: dict[CounterName, int]) -> None:
        """Store all of `values` in one transaction."""
        self._db.insert_many(_insert_counter, values.items())

    def get_reflog_offset(self, root: str, git_directory: str) -> int | None:
        """Return how many bytes of the reflog of `HEAD` the scans of `root` have accounted for."""
        offset: int | None = self._db.fetch_value(_select_counter, name=_make_reflog_key(root, git_directory))
        return offset

    def set_reflog_offset(self, root: str, git_directory: str, offset: int) -> None:
        """Store the value that `get_reflog_offset` returns."""
        self._db.insert(_insert_counter, _make_reflog_key(root, git_directory), offset)
