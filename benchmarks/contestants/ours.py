"""stepgraph, with its defaults. Every run names a thread, so that its checkpoints are kept in memory too."""

import stepgraph
from benchmarks import shapes
from benchmarks.job import answer_to, fetch, question, script, timed_turns
from stepgraph import END, START, Runtime, StateGraph, ToolCall, tool_loop
from stepgraph.testing import ScriptedModel


def _finish(job, graph, given):
    key = stepgraph.generate_key() if job.variant == "encrypted" else None
    with Runtime(graph, job.database, key=key) as runtime, job.timed():
        return runtime.run(given, thread="thread").state


async def _results(job, graph):
    with Runtime(graph) as runtime, job.timed():
        return (await runtime.arun(shapes.batch_input(job.size), thread="thread")).state["results"]


def counter(job):
    return _finish(job, shapes.counter(stepgraph, job.size), {"count": 0})["count"]


def chain(job):
    return _finish(job, shapes.chain(stepgraph, job.size), {"count": 0})["count"]


def build_chain(job):
    with job.timed():
        runtime = Runtime(shapes.chain(stepgraph, job.size))
    return runtime.run({"count": 0}).state["count"]


def wide_state(job):
    state = _finish(job, shapes.wide(stepgraph, job.kind, job.size), shapes.wide_input())
    return state if job.kind == "dict" else vars(state)


def nested(job):
    return _finish(job, shapes.nested(stepgraph, job.kind), shapes.nested_input(job.size))


async def fan_out(job):
    graph = StateGraph(shapes.Batch).add_node("work", shapes.double, each=lambda state: state["items"])
    return await _results(job, graph.add_edge(START, "work").add_edge("work", END))


async def children(job):
    return await _results(job, shapes.fan_out(stepgraph, shapes.child(stepgraph), shapes.child_input))


def replies(rounds):
    return script(rounds, lambda arguments, _: ToolCall("fetch", arguments), str)


def _loop(job, model=None):
    return tool_loop(model or ScriptedModel(replies(job.size)), [fetch], max_rounds=job.size + 1)


def transcript(state):
    messages = state["messages"]
    return [*(message.content for message in messages if message.role == "tool"), messages[-1].content]


def rounds(job):
    return transcript(_finish(job, _loop(job), job.prompt))


def reopen(job):
    if not job.database.exists():
        rounds(job)
    with Runtime(_loop(job), job.database) as runtime, job.timed():
        return transcript(runtime.get("thread").state)


def turns(job):
    model = ScriptedModel(lambda messages: answer_to(messages[-1].content))
    graph = tool_loop(model, [fetch], window=20 if job.kind == "window" else None)

    def fill(path):
        with Runtime(graph, path, durability="process") as runtime:
            for turn in range(job.size):
                runtime.run(question(turn), thread="thread")

    def take_turn(text):
        messages = runtime.run(text, thread="thread").state["messages"]
        return len(messages), messages[-1].content

    job.start_from(fill)
    with Runtime(graph, job.database) as runtime:
        return timed_turns(job, take_turn)


async def _converse(job, runtime, thread):
    if not job.streamed:
        return (await runtime.arun(job.prompt, thread=thread)).state, []
    tokens = []
    async for event in runtime.astream(job.prompt, thread=thread):
        if event.type == "token":
            tokens.append(event.text)
    return event.run.state, tokens


async def _all_at_once(job, model):
    import asyncio

    with Runtime(_loop(job, model), job.database) as runtime, job.timed():
        ends = await asyncio.gather(*(_converse(job, runtime, thread) for thread in job.threads))
    return [(transcript(state), tokens) for state, tokens in ends]


async def concurrent(job):
    prepared = replies(job.size)
    return await _all_at_once(job, ScriptedModel(lambda messages: prepared[len(messages) // 2]))


def _remote_model(job):
    if job.variant == "DashScope":
        return stepgraph.DashScopeChat("stand-in", base_url=f"{job.url}/api/v1", api_key="none")
    if job.variant == "Anthropic":
        return stepgraph.AnthropicChat("stand-in", base_url=job.url, api_key="none")
    if job.variant == "Responses":
        return stepgraph.OpenAIResponses("stand-in", base_url=f"{job.url}/v1", api_key="none")
    return stepgraph.OpenAIChat("stand-in", base_url=f"{job.url}/v1", api_key="none")


def remote(job):
    graph, tokens = _loop(job, _remote_model(job)), []
    if not job.streamed:
        return [(transcript(_finish(job, graph, job.prompt)), tokens)]
    with Runtime(graph) as runtime, job.timed():
        for event in runtime.stream(job.prompt, thread="thread"):
            if event.type == "token":
                tokens.append(event.text)
        state = event.run.state
    return [(transcript(state), tokens)]


async def remote_concurrent(job):
    return await _all_at_once(job, _remote_model(job))
