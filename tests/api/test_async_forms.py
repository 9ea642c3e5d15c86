import asyncio

from stepgraph import Archive, Runtime, ToolCall, tool_loop
from stepgraph.testing import ScriptedModel


def pay() -> str:
    return "Paid."


def test_upkeep_can_be_awaited(tmp_path):
    db = tmp_path / "runs.db"

    async def main():
        async with Runtime(tool_loop(ScriptedModel([ToolCall("pay")]), [pay], approve=[pay]), db) as runtime:
            run = await runtime.arun("Pay", thread="t")
            assert (await runtime.apauses(), await runtime.astranded()) == (run.pauses, {})
            assert await runtime.aexport_threads(tmp_path / "out.jsonl") == 1
            assert await runtime.aprune(keep=0, unfinished=True) == ["t"]
        async with Archive(db) as archive:
            assert await archive.aimport_threads(tmp_path / "out.jsonl") == ["t"]
            assert await archive.apauses() == run.pauses

    asyncio.run(main())
