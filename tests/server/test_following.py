"""The order in which a follower gets stored checkpoints and live events."""

import asyncio

from stepgraph import NodeStarted, Runtime, Token, tool_loop
from stepgraph.server.following import Follower
from stepgraph.server.runs.live import LiveRun
from stepgraph.testing import ScriptedModel


def test_steps_that_another_run_stored_while_this_one_waited_come_before_its_tokens():
    async def followed():
        live = LiveRun()
        listener = live.listen()
        runtime = Runtime(tool_loop(ScriptedModel(["First"])))
        await runtime.arun("One", thread="t")
        accepted = await runtime.aaccept("Two", thread="t")
        live.publish(NodeStarted(accepted.checkpoint, node="model"))
        live.publish(Token("Second", node="model"))
        live.end()
        follower = Follower(None, "t", runtime.tail("t"), lambda checkpoint: checkpoint.kind)
        return [getattr(item, "type", item) async for batch in follower._along(listener) for item in batch]

    assert asyncio.run(followed()) == ["turn", "step", "step", "turn", "node_started", "token"]
