"""After any rewiring, a run follows drawn edges and never reaches a target round its required gate.

The nodes here choose their ways at random and write down what they chose, so the run is checked against the picture
and their own account, not against the runtime's records. STEPGRAPH_SEEDS sets how many graphs are built.
"""

import os
import random
from collections import Counter
from contextlib import suppress

import networkx

from stepgraph import END, START, Command, GraphError, Runtime, Send, StateGraph, StepLimitError
from tests.graphs.kit import Log

SEEDS = range(int(os.environ.get("STEPGRAPH_SEEDS", "150")))
REWIRINGS = [
    "insert_before",
    "insert_after",
    "insert_between",
    "redirect",
    "replace_node",
    "remove_node",
    "remove_edge",
]


class Trial:
    def __init__(self, seed):
        self.rng, self.graph, self.made = random.Random(seed), StateGraph(Log), 0
        self.visits, self.routed = [], []
        names = ["a", "b", "gate", "target", "c"]
        self.graph.add_edge(START, "a").require("gate", before="target")
        for name, following in zip(names, [*names[1:], END], strict=True):
            others = [each for each in (*names, END) if each != "target" or name == "gate"]
            self.graph.add_node(name, **self.node(others))
            if self.rng.random() < 0.5:
                routes = {f"{name} on": following, f"{name} aside": self.rng.choice(others)}
                self.graph.add_conditional_edges(name, self.router(routes), routes)
            else:
                self.graph.add_edge(name, following)
                if self.rng.random() < 0.3:
                    self.graph.add_edge(name, self.rng.choice(others))

    def node(self, targets):
        options = {"goto": [self.rng.choice(targets)]} if self.rng.random() < 0.25 else {}
        options |= {"on_error": self.rng.choice(targets)} if self.rng.random() < 0.25 else {}

        def run(_, ctx):
            own = [edge for edge in self.drawn if edge.source == ctx.node and edge.kind in ("goto", "error")]
            may_return = any(edge.source == ctx.node and edge.kind in ("plain", "route") for edge in self.drawn)
            edge = self.rng.choice([None] * may_return + own)
            self.visits.append((ctx.node, edge))
            if edge and edge.kind == "error":
                raise ValueError
            return Command(goto=edge.label) if edge else None

        # Pure nodes run one at a time, which keeps the random choices in order.
        return {"fn": run, "pure": True, **options}

    def router(self, routes):
        def route(_):
            edges = [edge for edge in self.drawn if edge.kind == "route" and edge.label in routes]
            chosen = self.rng.sample(edges, self.rng.randint(1, len(edges)))
            self.routed += chosen
            if len(set(routes.values())) > 1 and self.rng.random() < 0.3:
                return [Send(routes[edge.label], 1) for edge in chosen]
            return [edge.label for edge in chosen]

        return route

    def rewire(self):
        """Try one rewiring. Return its name, or "refused" once it is seen to have changed nothing."""
        rng, graph, before = self.rng, self.graph, self.graph.topology()
        nodes = [*graph.nodes, END]
        source, target, *_ = rng.choice(before.edges)
        target = target if rng.random() < 0.9 else rng.choice(nodes)
        self.made += 1
        name, method = f"new{self.made}", rng.choice(REWIRINGS)
        arguments = {
            "insert_before": (target, name),
            "insert_after": (source, name),
            "insert_between": (source, target, name),
            "redirect": (source, target, rng.choice(nodes)),
            "replace_node": (source,),
            "remove_node": (source,),
            "remove_edge": (source, target),
        }[method]
        try:
            getattr(graph, method)(
                *arguments, **(self.node(nodes) if "insert" in method or "replace" in method else {})
            )
        except GraphError:
            assert graph.topology() == before
            return "refused"
        after = graph.topology().edges
        stale = {
            "insert_before": lambda edge: edge.target == target and edge.source != name,
            "insert_after": lambda edge: edge.source == source and edge.kind != "error" and edge.target != name,
            "replace_node": lambda edge: False,
            "remove_node": lambda edge: source in edge[:2],
        }.get(method, lambda edge: edge[:2] == (source, target) and arguments[2:] != (target,))
        assert not any(map(stale, after)), (method, arguments)
        if method.startswith("insert") or method == "redirect":
            assert {edge.label for edge in before.edges} - {None} <= {edge.label for edge in after}
        return method

    def has_a_way_round(self):
        shape = networkx.DiGraph(edge[:2] for edge in self.graph.topology().edges if "gate" not in edge[:2])
        return "target" in shape and any(
            edge[1] == "target"
            for start in (START, "target")
            if start in shape
            for edge in networkx.edge_bfs(shape, start)
        )

    def run(self, runtime):
        """Check each step as it ends, and return the kinds of edge that were followed."""
        self.drawn, kinds = self.graph.topology().edges, set()
        # Each node that is due, and whether it got there without a gate since START or the target's last visit.
        due = {edge.target: True for edge in self.drawn if edge.source == START and edge.target != END}
        self.visits, self.routed = [], []
        run = runtime.run({}, steps=0)
        while run.status == "paused":
            with suppress(StepLimitError):
                run = runtime.resume(run.thread, steps=1)
            if not self.visits:
                return kinds
            ran = {name for name, _ in self.visits}
            assert ran <= due.keys(), "A node ran that no drawn edge led to."
            assert not ("target" in ran and due["target"]), "The target ran without its gate."
            usual = {name for name, edge in self.visits if edge is None}
            taken = [edge for _, edge in self.visits if edge] + self.routed
            taken += [edge for edge in self.drawn if edge.kind == "plain" and edge.source in usual]
            assert {edge.source for edge in self.routed} <= usual
            came = {name: due.pop(name) for name in ran}
            for edge in (edge for edge in taken if edge.target != END):
                ungated = edge.source == "target" or (edge.source != "gate" and came[edge.source])
                due[edge.target] = due.get(edge.target, False) or ungated
            kinds |= {edge.kind for edge in taken} | ({"target"} & ran)
            self.visits, self.routed = [], []
        assert not due, "The run ended with nodes still due."
        return kinds


def test_runs_follow_drawn_edges_and_required_gates_hold():
    exercised = Counter()
    for seed in SEEDS:
        trial = Trial(seed)
        for _ in range(6):
            sound = trial.graph.copy()
            method = trial.rewire()
            try:
                runtime = Runtime(trial.graph, max_steps=15)
            except GraphError as error:
                bypassed = "goes round it" in str(error)
                assert bypassed == (trial.has_a_way_round() and "gate" in trial.graph.nodes), f"seed {seed}"
                exercised["bypass refused"] += bypassed
                trial.graph = sound
                continue
            assert not trial.has_a_way_round(), f"seed {seed}"
            try:
                exercised.update([method, "runs", *trial.run(runtime)])
            except Exception as error:
                error.add_note(f"seed {seed}: {list(map(str, trial.drawn))}")
                raise
    print(dict(exercised))
    for feature in (*REWIRINGS, "refused", "bypass refused", "target", "plain", "route", "goto", "error"):
        assert exercised[feature] >= len(SEEDS) // 30, exercised
