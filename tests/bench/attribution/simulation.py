"""Run the actors concurrently against one txfs installation, and collect the results."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from random import Random

from tests.bench.attribution import metrics
from tests.bench.attribution.actors import CLIENT_TYPES, PERSON_SHARE, SHARED_PACKAGE, Agent, run_person
from tests.bench.attribution.clients import Notice
from tests.bench.attribution.installation import Installation
from tests.bench.attribution.repository import Call, Repository, Write
from tests.bench.attribution.undo import UndoResult, measure_undo


@dataclass
class Results:
    duration: float
    agents_by_session: dict[str, str]
    calls: list[Call]
    writes: list[Write]
    notices_by_agent: dict[str, list[Notice]]
    refusals: list[str]
    latencies: list[float]
    problems: list[object]
    overwrites: list[metrics.Overwrite]
    attributions: list[metrics.Attribution]
    undos: list[UndoResult]


def run_simulation(directory, seed, action_count, executable=None):
    """Simulate about `action_count` actions in `directory`, which gets the repository and the home."""
    installation = Installation(directory, executable)
    try:
        return _run_and_measure(installation, seed, action_count)
    finally:
        installation.stop_listeners()


def _run_and_measure(installation, seed, action_count):
    types = {f"{client_type.name}{index}": client_type for index, client_type in enumerate(CLIENT_TYPES, 1)}
    repository = Repository(installation.root, installation.env, [*types, SHARED_PACKAGE])
    for client_name in sorted({client_type.name for client_type in CLIENT_TYPES}):
        installation.run("install", client_name, "--hooks")
    agents = [
        Agent(
            name, client_type(name, installation.root, installation.env), repository, Random(f"{seed} {name}")
        )
        for name, client_type in types.items()
    ]
    agents_by_session = _start_sessions(installation, agents)
    start_time = time.time()
    _run_actors(repository, agents, Random(f"{seed} person"), action_count)
    duration = time.time() - start_time
    for agent in agents:  # Collects the notices that are still pending.
        agent.client.submit_prompt()
        agent.client.end_turn()
    installation.run("checkpoint")
    problems = installation.run_json("status")["store"]["problems"]
    installation.stop_listeners()
    entries, authors = installation.list_entries(), metrics.get_token_authors(repository.writes)
    notices_by_agent = {agent.name: agent.client.notices for agent in agents}
    undos = [
        measure_undo(
            installation,
            repository,
            agent,
            session,
            authors,
            {e.path for e in entries if e.session == session},
        )
        for session, agent in agents_by_session.items()
    ]
    return Results(
        duration=duration,
        agents_by_session=agents_by_session,
        calls=repository.calls,
        writes=repository.writes,
        notices_by_agent=notices_by_agent,
        refusals=[refusal for agent in agents for refusal in agent.client.refusals],
        latencies=[latency for agent in agents for latency in agent.client.latencies],
        problems=problems,
        overwrites=metrics.find_overwrites(repository.writes, notices_by_agent),
        attributions=metrics.match_entries(entries, repository.writes, repository.calls, agents_by_session),
        undos=undos,
    )


def _start_sessions(installation, agents):
    """Let each agent create a file, one at a time, and return the agents' names by session name."""
    installation.run("checkpoint")
    for agent in agents:
        agent.client.submit_prompt()
        fields = agent.client.begin_call(*agent.client.make_write(agent.name, agent.name))
        (installation.root / agent.name).write_text(agent.name)
        agent.client.end_call(fields, has_succeeded=True)
    changes = installation.run_json("history", "--limit", str(len(agents)))["changes"]
    agents_by_session = {change["session"]: change["files"][0]["path"] for change in reversed(changes)}
    assert list(agents_by_session.values()) == [agent.name for agent in agents], changes
    for agent in agents:
        agent.client.latencies.clear()  # The first hooks start the listener.
    return agents_by_session


def _run_actors(repository, agents, person_random, action_count):
    save_count, stop_event = round(action_count * PERSON_SHARE), threading.Event()
    with ThreadPoolExecutor(len(agents) + 1) as executor:
        person = executor.submit(run_person, repository, person_random, save_count, stop_event)
        try:
            list(executor.map(lambda agent: agent.run((action_count - save_count) / len(agents)), agents))
        finally:
            stop_event.set()
        person.result()
