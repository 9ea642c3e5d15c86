"""LangGraph, and LangChain's `create_agent` on it.

In memory it has no checkpointer, which is its fastest, except in the "checkpoints" variant. The "delta" variant keeps
messages in the beta channel that stores only what was added. On PostgreSQL it has one connection, which may be a
"pipeline", and under asyncio a "pool".
"""

import asyncio
from contextlib import asynccontextmanager, closing, contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Annotated

from langchain.agents import AgentState, create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, StateGraph
from langgraph.graph.message import _messages_delta_reducer
from langgraph.types import Send

from benchmarks import shapes
from benchmarks.job import DURABLE, answer_to, fetch, question, script, timed_turns

LIBRARY = SimpleNamespace(StateGraph=StateGraph, START=START, END=END, Send=Send)
POOL_SIZE = 10


class DeltaState(AgentState):
    messages: Annotated[list, DeltaChannel(_messages_delta_reducer)]


class Scripted(BaseChatModel):
    replies: list
    _llm_type = "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **_):
        return ChatResult(generations=[ChatGeneration(message=self.replies[len(messages) // 2])])

    async def _agenerate(self, messages, stop=None, run_manager=None, **_):
        return self._generate(messages)


class Echo(Scripted):
    def _generate(self, messages, stop=None, run_manager=None, **_):
        return ChatResult(generations=[ChatGeneration(message=AIMessage(answer_to(messages[-1].content)))])


def _postgres_saver(job):
    from langgraph.checkpoint.postgres import PostgresSaver

    # Its set-up builds indexes concurrently, which a pipeline does not allow.
    with PostgresSaver.from_conn_string(job.database) as saver:
        saver.setup()
    return PostgresSaver.from_conn_string(job.database, pipeline="pipeline" in job.variant)


@asynccontextmanager
async def _pooled_postgres_saver(job):
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
    from psycopg.rows import dict_row
    from psycopg_pool import AsyncConnectionPool

    settings = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    async with AsyncConnectionPool(job.database, min_size=POOL_SIZE, kwargs=settings, open=False) as pool:
        await pool.wait()
        saver = AsyncPostgresSaver(pool)
        await saver.setup()
        yield saver


@contextmanager
def _saver(job):
    if job.on_postgres:
        with _postgres_saver(job) as saver:
            yield saver
        return
    if job.database is None:
        yield InMemorySaver() if job.variant == "checkpoints" else None
        return
    from langgraph.checkpoint.sqlite import SqliteSaver

    with closing(job.connect(check_same_thread=False)) as connection:
        saver = SqliteSaver(connection)
        saver.setup()
        yield saver


@asynccontextmanager
async def _async_saver(job):
    if job.on_postgres:
        async with _pooled_postgres_saver(job) as saver:
            yield saver
        return
    if job.database is None:
        with _saver(job) as saver:
            yield saver
        return
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    async with AsyncSqliteSaver.from_conn_string(str(job.database)) as saver:
        await saver.conn.executescript(DURABLE)
        await saver.setup()
        yield saver


def _options(job, thread="thread"):
    config = {"configurable": {"thread_id": thread}, "recursion_limit": 10_000}
    return {"config": config} | ({"durability": "sync"} if job.database else {})


def _finish(job, build, given):
    with _saver(job) as saver:
        graph = build(checkpointer=saver)
        with job.timed():
            return graph.invoke(given, **_options(job))


async def _results(job, builder):
    async with _async_saver(job) as saver:
        graph = builder.compile(checkpointer=saver)
        with job.timed():
            return (await graph.ainvoke(shapes.batch_input(job.size), **_options(job)))["results"]


def _on_the_loop(router):
    """Under asyncio, LangGraph would send a plain router to a worker thread."""

    async def route(state):
        return router(state)

    return route


def counter(job):
    return _finish(job, shapes.counter(LIBRARY, job.size).compile, {"count": 0})["count"]


def chain(job):
    return _finish(job, shapes.chain(LIBRARY, job.size).compile, {"count": 0})["count"]


def build_chain(job):
    with job.timed():
        graph = shapes.chain(LIBRARY, job.size).compile()
    return graph.invoke({"count": 0}, **_options(job))["count"]


def wide_state(job):
    return _finish(job, shapes.wide(LIBRARY, job.kind, job.size).compile, shapes.wide_input())


def nested(job):
    return _finish(job, shapes.nested(LIBRARY, job.kind).compile, shapes.nested_input(job.size))


async def fan_out(job):
    return await _results(job, shapes.fan_out(LIBRARY, shapes.double, routing=_on_the_loop))


async def children(job):
    child = shapes.child(LIBRARY, _on_the_loop).compile()
    return await _results(job, shapes.fan_out(LIBRARY, child, shapes.child_input, _on_the_loop))


def _call(arguments, id):
    return AIMessage("", tool_calls=[{"name": "fetch", "args": arguments, "id": id}])


def _agent(job, checkpointer=None, model=None):
    model = model or Scripted(replies=script(job.size, _call, AIMessage))
    state = DeltaState if "delta" in job.variant else None
    return create_agent(model, [fetch], state_schema=state, checkpointer=checkpointer)


def _question(job):
    return {"messages": [{"role": "user", "content": job.prompt}]}


def _transcript(state):
    messages = state["messages"]
    return [*(message.content for message in messages if message.type == "tool"), messages[-1].content]


def rounds(job):
    return _transcript(_finish(job, lambda checkpointer: _agent(job, checkpointer), _question(job)))


def reopen(job):
    if not job.database.exists():
        rounds(job)
    with _saver(job) as saver:
        agent = _agent(job, saver)
        with job.timed():
            return _transcript(agent.get_state(_options(job)["config"]).values)


def turns(job):
    from langgraph.checkpoint.sqlite import SqliteSaver

    def take_turn(agent, *new):
        messages = agent.invoke({"messages": list(new)}, **_options(job))["messages"]
        return len(messages), messages[-1].content

    def fill(path):
        questions = [*map(question, range(job.size))]
        with SqliteSaver.from_conn_string(str(path)) as saver:
            saver.conn.execute("PRAGMA synchronous=OFF")
            agent = _agent(job, saver, Echo(replies=[]))
            if "delta" in job.variant:
                for text in questions:
                    take_turn(agent, text)
                return
            # Each checkpoint holds the whole chat, so giving it at once spares gigabytes and changes no later turn.
            earlier = [message for text in questions[:-1] for message in (text, AIMessage(answer_to(text)))]
            take_turn(agent, *earlier, questions[-1])

    job.start_from(fill)
    with _saver(job) as saver:
        return timed_turns(job, partial(take_turn, _agent(job, saver, Echo(replies=[]))))


class Listener:
    """Keeps a stream's tokens and its last state."""

    modes = ("messages", "values")

    def __init__(self):
        self.state, self.tokens = None, []

    def hear(self, mode, item):
        if mode == "values":
            self.state = item
        elif item[0].type == "AIMessageChunk":
            self.tokens.append(item[0].content)


async def _converse(job, agent, thread):
    if not job.streamed:
        return await agent.ainvoke(_question(job), **_options(job, thread)), []
    listener = Listener()
    async for event in agent.astream(_question(job), stream_mode=list(listener.modes), **_options(job, thread)):
        listener.hear(*event)
    return listener.state, listener.tokens


async def _all_at_once(job, agent):
    with job.timed():
        ends = await asyncio.gather(*(_converse(job, agent, thread) for thread in job.threads))
    return [(_transcript(state), tokens) for state, tokens in ends]


async def concurrent(job):
    async with _async_saver(job) as saver:
        return await _all_at_once(job, _agent(job, saver))


def _remote_agent(job, **options):
    from langchain_openai import ChatOpenAI

    options |= {"base_url": f"{job.url}/v1", "api_key": "none", "stream_usage": True, "http_socket_options": ()}
    return _agent(job, model=ChatOpenAI(model="stand-in", **options))


def remote(job):
    agent, listener = _remote_agent(job), Listener()
    with job.timed():
        if job.streamed:
            for event in agent.stream(_question(job), stream_mode=list(listener.modes), **_options(job)):
                listener.hear(*event)
        else:
            listener.state = agent.invoke(_question(job), **_options(job))
    return [(_transcript(listener.state), listener.tokens)]


async def remote_concurrent(job):
    from openai import DefaultAioHttpClient

    # The SDK recommends its aiohttp transport for many requests at once.
    async with DefaultAioHttpClient() as client:
        return await _all_at_once(job, _remote_agent(job, http_async_client=client))
