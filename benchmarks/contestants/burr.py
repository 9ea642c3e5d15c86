"""Burr. It has no tool loop, so this is a bare one on dicts, with no validation. In memory it has no persister."""

from contextlib import ExitStack

from burr.core import ApplicationBuilder, Condition, action, default
from burr.core.persistence import SQLitePersister

from benchmarks.job import fetch, script


@action(reads=[], writes=[])
def end(state):
    return state


def _finish(job, builder):
    with ExitStack() as stack:
        if job.database:
            persister = stack.enter_context(SQLitePersister(str(job.database), connection=job.connect()))
            persister.initialize()
            builder = builder.with_state_persister(persister)
        application = builder.with_identifiers(app_id="thread").build()
        with job.timed():
            return application.run(halt_after=["end"])[-1]


def counter(job):
    @action(reads=["count"], writes=["count"])
    def add(state):
        return state.update(count=state["count"] + 1)

    again = Condition.lmda(lambda state: state["count"] < job.size, ["count"])
    builder = ApplicationBuilder().with_actions(add=add, end=end).with_state(count=0).with_entrypoint("add")
    return _finish(job, builder.with_transitions(("add", "add", again), ("add", "end", default)))["count"]


def rounds(job):
    replies = script(
        job.size,
        lambda arguments, id: {"role": "assistant", "call": {"id": id, "name": "fetch", "arguments": arguments}},
        lambda text: {"role": "assistant", "content": text},
    )

    @action(reads=["messages"], writes=["messages"])
    def model(state):
        return state.append(messages=replies[len(state["messages"]) // 2])

    @action(reads=["messages"], writes=["messages"])
    def tools(state):
        call = state["messages"][-1]["call"]
        return state.append(messages={"role": "tool", "id": call["id"], "content": fetch(**call["arguments"])})

    called = Condition.lmda(lambda state: "call" in state["messages"][-1], ["messages"])
    builder = ApplicationBuilder().with_actions(model=model, tools=tools, end=end).with_entrypoint("model")
    builder = builder.with_transitions(("model", "tools", called), ("model", "end", default), ("tools", "model"))
    messages = _finish(job, builder.with_state(messages=[{"role": "user", "content": job.prompt}]))["messages"]
    return [*(message["content"] for message in messages if message["role"] == "tool"), messages[-1]["content"]]
