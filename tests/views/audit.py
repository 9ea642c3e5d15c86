"""Holds what a report shows in a browser against the thread's raw records, for runs of the simulation.

    python -m tests.views.audit [SEEDS]

The records are folded here, without the history API and the code of the views. Only `key_of` is shared, which names the
elements of the picture.
"""

import sys
import traceback
from collections import Counter
from dataclasses import dataclass, field

from stepgraph import END, START, UNDO, Usage, draw, report
from stepgraph.graphs.topology import Topology
from stepgraph.journal import records
from stepgraph.journal.fold import apply
from stepgraph.journal.records import node_names
from stepgraph.journal.state import ThreadState
from stepgraph.journal.tasks import FINISHED
from stepgraph.views.scene import children_of, key_of
from tests.simulation.processes import Machine
from tests.simulation.simulation import simulated
from tests.views.browser import chromium

# Steps through every row by keyboard, with each picture fully unfolded, and reads what the page then shows.
READ_THE_PAGE = """() => {
  const press = (key) => document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
  const all = (selector, read) => [...document.querySelectorAll(selector)].map(read);
  const rows = [];
  press("Home");
  for (let isLast = false; !isLast; press("j")) {
    const folder = document.querySelector(".graph header button");
    while (!folder.hidden && folder.textContent === "Unfold") folder.click();
    const row = document.querySelector('.row[aria-selected="true"]');
    isLast = row.matches(".standing");
    rows.push({
      id: row.querySelector(".number").textContent,
      nodes: all(".canvas :is(.node, .cluster).lit", (each) => each.id),
      edges: all(".canvas .edge.lit", (each) => each.id),
      paused: all(".canvas :is(.node, .cluster).paused", (each) => each.id),
      answers: all(".detail .answer", (each) => each.querySelector(":scope > .line > b")?.textContent ?? ""),
      about: document.querySelector(".detail .title + p").textContent,
    });
  }
  return { rows, totals: document.querySelector(".totals").textContent };
}"""


@dataclass
class Stored:
    """A checkpoint, with the nodes that led to it and those that were waiting at a join before it."""

    record: records.CheckpointRecord
    topology: Topology
    where: tuple
    sources: list
    joins: list
    failed: set


@dataclass
class Facts:
    checkpoints: dict = field(default_factory=dict)
    authors: Counter = field(default_factory=Counter)
    tokens: int = 0
    finished_in_open_steps: set = field(default_factory=set)
    paused: set = field(default_factory=set)


def facts_of(archive, thread):
    facts, state = Facts(), ThreadState()
    for record in archive.reader.records(thread):
        graph = state.graphs[record.scope]
        sources, joins = node_names(graph.next.ready), node_names(graph.next.waiting)
        failed = {graph.current_step().tasks[index].node for index in getattr(record, "failed", ())}
        if isinstance(record, records.AnswerRecord):
            kind = graph.current_step().tasks[record.task].pause.kind
            is_named = record.by and kind != "timer" and record.by != kind
            facts.authors[f"by {record.by}" if is_named else ""] += 1
        elif isinstance(record, records.BreakpointPassed):
            facts.authors[f"by {record.by}" if record.by else ""] += 1
        elif isinstance(record, records.UsageRecorded):
            facts.tokens += Usage(*record.tokens).total_tokens
        apply(state, record)
        if isinstance(record, records.ChildEntered):
            graph = graph.current_step().children[record.task]
        if isinstance(record, records.TurnStarted | records.ChildEntered):
            sources, joins = [START], []
        if isinstance(record, records.CheckpointRecord):
            topology = archive.reader.topology(state.graph.digest)
            facts.checkpoints[record.id] = Stored(record, topology, graph.where, sources, joins, failed)
    for graph, task in state.root.open_tasks():
        if task.status is FINISHED and not task.finished.result.failure:
            facts.finished_in_open_steps.add((*graph.where, task.node))
    facts.paused = {(*pause.where, pause.node) for pause in state.pauses(thread)}
    return facts


def boxes(place):
    """A node is one box, or the frame around its child graph."""
    return {key_of(place[:-1], place[-1]), key_of(place)}


def check_step(row, stored):
    record, where, topology = stored.record, stored.where, stored.topology
    for name in where:
        topology = dict(children_of(topology))[name]
    lit_nodes = {name for name in (START, *topology.nodes) if key_of(where, name) in row["nodes"]}
    assert lit_nodes == set(stored.sources), f"checkpoint {record.id} lights {lit_nodes}, not {stored.sources}"

    known = {key_of(where, edge): edge for edge in topology.edges}
    lit = [known[key] for key in row["edges"] if not key.endswith("-call")]
    due = {*node_names(record.next.ready), *node_names(record.next.waiting)}
    assert {edge.source for edge in lit} <= set(stored.sources), f"checkpoint {record.id} lights {lit}"
    reached = {edge.target for edge in lit} - {END}
    assert due - set(stored.joins) <= reached <= due, f"checkpoint {record.id} lights {lit}, and {due} were due"
    chosen = {(node, label) for node, labels in record.next.routes.items() for label in labels}
    assert {(edge.source, edge.label) for edge in lit if edge.label is not None} == chosen
    assert {edge.source for edge in lit if edge.kind == "error"} == stored.failed
    return len(lit_nodes), len(lit)


def tokens_in(text):
    counts = [part.split()[0] for part in text.split(" · ") if part.endswith((" token", " tokens"))]
    return int(counts[0].replace(",", "")) if counts else 0


def check_report(page, html, facts):
    """Check a thread's report, and count what was compared."""
    page.goto("about:blank")
    page.set_content(html)
    shown = page.evaluate(READ_THE_PAGE)
    rows, counts = shown["rows"], Counter(reports=1)

    steps = sum(isinstance(each.record, records.StepFinished) for each in facts.checkpoints.values())
    assert shown["totals"].startswith(f"{steps:,} step")
    assert tokens_in(shown["totals"]) == facts.tokens == sum(tokens_in(row["about"]) for row in rows)
    assert Counter(author for row in rows for author in row["answers"]) == facts.authors
    assert [int(row["id"]) for row in rows if row["id"]] == list(facts.checkpoints)
    counts.update(tokens=facts.tokens, answers=facts.authors.total())

    for row in (row for row in rows if row["id"]):
        stored = facts.checkpoints[int(row["id"])]
        follows_edges = isinstance(stored.record, records.StepFinished | records.TurnStarted | records.ChildEntered)
        if follows_edges and stored.sources != [UNDO]:
            nodes, edges = check_step(row, stored)
            counts.update(steps=1, nodes=nodes, edges=edges)
        elif not isinstance(stored.record, records.UndoStarted):
            assert row["edges"] == []

    lit_in_open_steps = {key for row in rows if not row["id"] for key in row["nodes"]}
    assert all(boxes(place) & lit_in_open_steps for place in facts.finished_in_open_steps)
    assert all(boxes(place) & set(rows[-1]["paused"]) for place in facts.paused if place != (UNDO,))
    assert bool(rows[-1]["paused"]) == bool(facts.paused - {(UNDO,)})
    return counts


def reports_of(seed, machine):
    """The report and the facts of each thread, first as the accidents left it, and then once it has finished."""
    found = []

    def look(simulation):
        reader = simulation.app.new_reader()
        for thread in simulation.runs:
            run = reader.get(thread)
            assert draw(run).mermaid
            found.append((f"Seed {seed}, {thread}, {run.status}", report(run).html, facts_of(reader, thread)))

    with simulated(seed, machine, before_calm=look) as simulation:
        look(simulation)
    return found


def audit(seeds):
    # The simulation runs event loops of its own, so it has to end before the browser opens.
    with Machine() as machine:
        reports = [each for seed in seeds for each in reports_of(seed, machine)]
    counts, faults = Counter(), []
    with chromium() as browser:
        page = browser.new_page()
        page.on("pageerror", lambda error: faults.append(error.stack))
        for name, html, facts in reports:
            try:
                counts += check_report(page, html, facts)
            except AssertionError:
                faults.append(f"{name}: {traceback.format_exc(limit=-1)}")
    return counts, faults


if __name__ == "__main__":
    counts, faults = audit(range(int(sys.argv[1]) if sys.argv[1:] else 200))
    print(*faults, f"{len(faults)} reports differ. Compared: {dict(counts)}", sep="\n")
    sys.exit(bool(faults))
