"""Random graphs end in the same state here and in LangGraph.

The graphs steer round the documented differences (docs/graphs.md):
- A node that another live branch can still reach waits here. Such a run is compared up to that step.
- `goto` replaces a node's edges here, so a node that uses it has no others.
- A router runs once for its node and sees the whole step here, so routers read only their own node's writes, and a
  node that is sent payloads has no router.
- A router that chooses nothing is an error here, so each chooses something.

STEPGRAPH_SEEDS sets how many graphs are built.
"""

import operator
import os
import random
import string
import zlib
from collections import Counter
from contextlib import closing
from itertools import pairwise, permutations
from typing import Annotated, TypedDict

import networkx
from langgraph import graph as their_graphs
from langgraph import types as theirs

import stepgraph as ours
from stepgraph import END, START

SEEDS = range(int(os.environ.get("STEPGRAPH_SEEDS", "200")))


class State(TypedDict):
    log: Annotated[list[str], operator.add]
    total: Annotated[int, operator.add]
    seen: Annotated[dict[str, int], operator.or_]
    rolling: Annotated[int, lambda old, new: (old * 31 + new) % 1_000_003]
    recent: Annotated[list[int], lambda old, new: (old + new)[-3:]]
    last: int


def random_plan(rng):
    """For each node: how it leaves, and what it chooses on each visit. The last choice only leads forward.

    Nodes lie in layers, so that branches often arrive together. One with a name of two letters is sent payloads.
    """
    letters = rng.sample(string.ascii_lowercase, 18)
    layers = [[letters.pop() for _ in range(rng.choice([1, 2, 3]))] for _ in range(rng.randint(2, 5))]
    plan = {START: ("plain", [layers[0]])}
    for at, (layer, ahead) in enumerate(pairwise([*layers, [END]])):
        workers = [name * 2 for name in ahead if name != END]
        behind = [name for earlier in layers[: at + 1] for name in earlier]
        for name in [*layer, *(name * 2 for name in layer)]:
            way_out = rng.choice(["plain", "goto", "router"] if name in layer else ["plain", "goto"])
            choices = [rng.sample(ahead, rng.randint(1, len(ahead)))]
            for _ in range(0 if way_out == "plain" else rng.randint(1, 3)):
                if workers and rng.random() < 0.7:
                    sends = [(rng.choice(workers), rng.randrange(100)) for _ in range(rng.randint(1, 3))]
                    choices.insert(0, sends + rng.sample(ahead, rng.randint(0, 1)))
                elif name in layer:
                    choices.insert(0, [rng.choice([rng.choice(behind), rng.choice(layers[0]), END])])
            plan[name] = way_out, choices
    reached = networkx.descendants(drawn(plan), START)
    return {name: node for name, node in plan.items() if name in reached or name == START}


def targets(choices):
    return sorted({each if isinstance(each, str) else each[0] for choice in choices for each in choice})


def drawn(plan):
    return networkx.DiGraph((name, target) for name, (_, choices) in plan.items() for target in targets(choices))


def build(plan, graph, library):
    sole_writer = min(name for name in plan if len(name) == 1)

    def choose(choices, visit):
        choice = choices[min(visit, len(choices) - 1)]
        return [each if isinstance(each, str) else library.Send(each[0], {"item": each[1]}) for each in choice]

    def node(name, way_out, choices):
        def run(state):
            # Every update depends on all that the node saw, so that any difference reaches the final state.
            mark = zlib.crc32(repr((name, sorted(state.items()))).encode()) % 1000
            update = {
                "log": [name],
                "total": mark,
                "seen": {name: mark, "any": mark},
                "rolling": mark,
                "recent": [mark],
            }
            update |= {"last": mark} if name == sole_writer else {}
            if way_out == "goto":
                visit = state["log"].count(name) if "log" in state else state["item"] % 2 * len(choices)
                return library.Command(update=update, goto=choose(choices, visit))
            return update

        return run

    def router(name, choices):
        return lambda state: choose(choices, state["log"].count(name) - 1)

    for name, (way_out, choices) in plan.items():
        if name != START:
            declared = {"goto": targets(choices)} if way_out == "goto" and library is ours else {}
            graph.add_node(name, node(name, way_out, choices), **declared)
        if way_out == "router":
            graph.add_conditional_edges(name, router(name, choices), targets(choices))
        for target in choices[0] if way_out == "plain" else ():
            graph.add_edge(name, target)
    return graph


def opening(seed):
    return {"log": ["input"], "total": seed, "seen": {}, "rolling": 1, "recent": [], "last": 0}


def may_wait(shape, step):
    """Whether one of these nodes can still reach another without passing that one's nearest dominator."""
    dominators = networkx.immediate_dominators(shape, START)
    return any(
        other in networkx.ancestors(networkx.restricted_view(shape, [dominators[node]], []), node)
        for node, other in permutations(set(step), 2)
    )


def langgraph_run(plan, given):
    """The state and the tasks of each step so far, and whether that is the end or the first step with a wait."""
    state, steps, shape = None, {}, drawn(plan)
    compiled = build(plan, their_graphs.StateGraph(State), theirs).compile()
    with closing(compiled.stream(given, {"recursion_limit": 500}, stream_mode=["values", "debug"])) as stream:
        for mode, chunk in stream:
            if mode == "values":
                state = chunk
            elif chunk["type"] == "task":
                steps.setdefault(chunk["step"], []).append(chunk["payload"]["name"])
                if may_wait(shape, steps[chunk["step"]]):
                    return state, list(steps.values())[:-1], False
    return state, list(steps.values()), True


def test_random_graphs_end_in_the_same_state():
    exercised = Counter()
    for seed in SEEDS:
        plan = random_plan(random.Random(seed))
        expected, steps, ended = langgraph_run(plan, opening(seed))
        run = ours.Runtime(build(plan, ours.StateGraph(State), ours)).run(opening(seed), steps=len(steps))
        assert (run.state, run.status == "completed") == (expected, ended), f"seed {seed}: {plan}"
        assert [set(each.nodes) for each in run.history()][1:] == list(map(set, steps)), f"seed {seed}: {plan}"
        visits = Counter(name for step in steps for name in set(step))
        features = {
            "to the end": True,
            "branches": any(sum(len(name) == 1 for name in step) > 1 for step in steps),
            "loops": any(count > 1 for count in visits.values()),
            "sends": any(sum(len(name) == 2 for name in step) > 1 for step in steps),
            "routers": any(plan[name][0] == "router" for name in visits),
            "gotos": any(plan[name][0] == "goto" for name in visits),
        }
        exercised.update(name for name, found in features.items() if found and ended)
    print(dict(exercised))
    assert len(exercised) == 6
    assert min(exercised.values()) >= len(SEEDS) // 20, exercised


def test_a_random_graph_gives_the_same_state_as_a_child_that_is_reloaded_before_each_step(tmp_path):
    for seed in SEEDS[::10]:
        graph = build(random_plan(random.Random(seed)), ours.StateGraph(State), ours)
        parent = ours.StateGraph(State).add_node("child", graph).add_edge(START, "child").add_edge("child", END)
        stops = [f"child/{name}" for name in graph.nodes]
        with ours.Runtime(parent, tmp_path / "runs.db", pause_before=stops, durability="process") as runtime:
            run = runtime.run(opening(seed))
            while run.status == "paused":
                run = runtime.resume(run.thread)
        assert run.state == ours.Runtime(graph).run(opening(seed)).state, f"seed {seed}"
