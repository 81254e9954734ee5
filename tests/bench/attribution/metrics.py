"""Compare what txfs recorded and reported with the ground truth. No I/O."""

import re
from collections import defaultdict
from dataclasses import dataclass

from tests.bench.attribution.installation import RecordedEntry
from tests.bench.attribution.repository import PERSON, Write

_OVERWRITE_WORDS = re.compile(r"\b(replaced|overwrote|overwritten)\b")
_BRIEF_COMMAND_SECONDS = 1


@dataclass
class Overwrite:
    """A write that removed another actor's token. Git commands do not count: git keeps the content."""

    lost_write: Write
    write: Write
    untold_actors: list[str]


@dataclass
class Attribution:
    """A history entry, and the writes that really caused it."""

    entry: RecordedEntry
    credited_actor: str
    writes: list[Write]
    miscredited_writes: list[Write]
    is_save_in_brief_command: bool


def find_overwrites(writes, notices_by_agent):
    """Return one `Overwrite` per lost write. The person has no session, and cannot be told."""
    overwrites, origins = {}, {}
    for write in writes:
        if write.call.is_git:
            continue
        for lost in (origins[token] for token in write.removed):
            if lost.call.actor != write.call.actor:
                agents = [actor for actor in (lost.call.actor, write.call.actor) if actor != PERSON]
                untold = [agent for agent in agents if not _is_told(notices_by_agent[agent], write)]
                overwrites[id(lost), id(write)] = Overwrite(lost, write, untold)
        origins |= dict.fromkeys(write.added, write)
    return list(overwrites.values())


def _is_told(notices, write):
    """Being told that the file changed is not enough: the line must say that an edit was replaced."""
    lines = (line for notice in notices if notice.time > write.time for line in notice.text.splitlines())
    return any(write.path in line and _OVERWRITE_WORDS.search(line) for line in lines)


def match_entries(entries, writes, calls, agents_by_session):
    """Return an `Attribution` per entry. A session that is not an agent's stands for the person."""
    attributions = []
    for entry, causes in zip(entries, _find_causes(entries, writes), strict=True):
        actor = "git" if entry.kind == "git" else agents_by_session.get(entry.session, PERSON)
        miscredited = [write for write in causes if not _is_author(actor, write)]
        is_excused = bool(miscredited) and all(
            _is_save_in_brief_command(w, actor, calls) for w in miscredited
        )
        attributions.append(Attribution(entry, actor, causes, miscredited, is_excused))
    return attributions


def _find_causes(entries, writes):
    """Yield, for each entry, the writes that added or removed its tokens.

    A token can come and go repeatedly, so each write explains it once. If none is left, a scan saw the file
    in the middle of a write, which then also explains the token's return.
    """
    unmatched, writes_by_path, interrupted = defaultdict(list), defaultdict(list), {}
    for write in writes:
        writes_by_path[write.path].append(write)
        for token, is_added in _list_effects(write):
            unmatched[write.path, token].append((write, is_added))
    for entry in entries:
        causes = []
        for token, is_added in _list_effects(entry):
            key = entry.path, token
            matches = [
                i for i, (w, sign) in enumerate(unmatched[key]) if sign == is_added and w.time <= entry.time
            ]
            if matches:
                causes.append(unmatched[key][matches[-1]][0])
                del unmatched[key][: matches[-1] + 1]
                interrupted.pop(key, None)
            elif key in interrupted:
                causes.append(interrupted.pop(key))
            else:
                interrupted[key] = [w for w in writes_by_path[entry.path] if w.time <= entry.time][-1]
                causes.append(interrupted[key])
        yield list({id(write): write for write in causes}.values())


def _list_effects(item):
    return [(token, True) for token in item.added] + [(token, False) for token in item.removed]


def _is_author(actor, write):
    return write.call.is_git if actor == "git" else write.call.actor == actor


def _is_save_in_brief_command(write, actor, calls):
    return write.call.actor == PERSON and any(
        call.start_time <= write.time <= call.end_time and call.duration < _BRIEF_COMMAND_SECONDS
        for call in calls
        if call.actor == actor and call.command
    )


def get_token_authors(writes):
    """Return the actors that wrote each token: its creator, and whoever restored it by a stale write."""
    authors = defaultdict(set)
    for write in writes:
        for token in () if write.call.is_git else write.added:
            authors[token].add(write.call.actor)
    return authors
