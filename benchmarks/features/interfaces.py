"""The same operations through each interface. Each gives back a plain value that can be checked."""

import asyncio
import json
import os
import subprocess
import sys

import stepgraph
from benchmarks import ROOT
from benchmarks.features import apps
from stepgraph import Approve, Runtime

PROMPT = "Go."
AT_ONCE = 100


class Interface:
    """`app` and `size` name a graph in `apps`. Files go beside the `database`."""

    def __init__(self, app, size, database):
        self.app, self.size, self.database = app, size, database

    def file(self, name):
        return self.database.with_name(name)

    def close(self):
        pass


class InProcess(Interface):
    """Subclasses say how a method of the Runtime is called."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.loop = asyncio.new_event_loop()
        self.runtime = Runtime(self.graph(), self.database, max_steps=100_000)

    def graph(self):
        return getattr(apps, self.app)(self.size)

    def close(self):
        self.runtime.close()
        self.loop.close()

    def run(self, thread):
        return self.call("run", PROMPT, thread=thread).output

    def approve_all(self, thread):
        pauses = self.call("run", PROMPT, thread=thread).pauses
        return self.call("resume", thread, {pause.id: Approve() for pause in pauses}).output


class Upkeep(InProcess):
    def fork(self, thread):
        return self.call("fork", thread).output

    def threads(self, limit=None):
        return len(self.call("threads", limit=limit))

    def prune(self):
        return len(self.call("prune", keep=0))

    def export(self):
        return self.call("export_threads", self.file("out.jsonl"))

    def restore(self):
        return len(self.call("import_threads", self.file("export.jsonl")))

    def history(self, thread):
        return self.tally(thread, lambda checkpoint: "tools" in checkpoint.nodes, sum)

    def states(self, thread):
        return self.tally(thread, lambda checkpoint: len(checkpoint.state["messages"]), max)


class Blocking(Upkeep):
    def call(self, method, *arguments, **options):
        return getattr(self.runtime, method)(*arguments, **options)

    def tally(self, thread, measure, combine):
        return combine(map(measure, self.runtime.history(thread)))

    def many(self, count, status):
        return sum(self.runtime.run(PROMPT).status == status for _ in range(count))

    def draw(self, thread=None):
        stepgraph.draw(self.runtime.get(thread) if thread else self.graph()).save(self.file("out.svg"))
        return self.file("out.svg").read_text(encoding="utf-8")

    def report(self, thread):
        stepgraph.report(self.runtime.get(thread)).save(self.file("out.html"))
        return self.file("out.html").read_text(encoding="utf-8")


class Async(Upkeep):
    def call(self, method, *arguments, **options):
        return self.loop.run_until_complete(getattr(self.runtime, f"a{method}")(*arguments, **options))

    def tally(self, thread, measure, combine):
        async def measures():
            return [measure(checkpoint) async for checkpoint in self.runtime.ahistory(thread)]

        return combine(self.loop.run_until_complete(measures()))

    def many(self, count, status):
        async def worker(share):
            done = 0
            for _ in range(share, count, AT_ONCE):
                done += (await self.runtime.arun(PROMPT)).status == status
            return done

        async def everyone():
            return sum(await asyncio.gather(*map(worker, range(AT_ONCE))))

        return self.loop.run_until_complete(everyone())


STREAMS = {"run": "stream", "resume": "stream_resume"}


class Streamed(InProcess):
    def call(self, method, *arguments, **options):
        for event in getattr(self.runtime, STREAMS[method])(*arguments, **options):
            last = event
        return last.run


class AsyncStreamed(InProcess):
    def call(self, method, *arguments, **options):
        async def follow():
            async for event in getattr(self.runtime, f"a{STREAMS[method]}")(*arguments, **options):
                last = event
            return last.run

        return self.loop.run_until_complete(follow())


class CommandLine(Interface):
    """A new process for each command, so every time includes starting Python."""

    APP = "benchmarks.features.apps:graph"

    def process(self):
        named = {apps.VARIABLE: f"{self.app}:{self.size}", "STEPGRAPH_STORE": str(self.database)}
        return {"cwd": ROOT, "env": os.environ | named, "encoding": "utf-8"}

    def command(self, *arguments, given=""):
        command = [sys.executable, "-m", "stepgraph", *map(str, arguments)]
        done = subprocess.run(command, input=given, capture_output=True, timeout=600, **self.process())
        if not done.stdout:
            raise RuntimeError(f"stepgraph {arguments[0]} printed no result: {done.stderr[-500:]}")
        return done.stdout

    def json(self, *arguments, **options):
        return json.loads(self.command(*arguments, "--json", **options))

    def help(self):
        return self.command("--help")

    def run(self, thread):
        return self.command("run", self.APP, PROMPT, "--thread", thread).strip()

    def approve_all(self, thread):
        pauses = self.json("run", self.APP, PROMPT, "--thread", thread)["pauses"]
        answers = json.dumps({pause["id"]: {"decision": "approve"} for pause in pauses})
        return self.json("resume", self.APP, thread, "--answers", "@-", given=answers)["output"]

    def history(self, thread):
        return sum("tools" in checkpoint["nodes"] for checkpoint in self.json("show", thread)["history"])

    def fork(self, thread):
        return self.json("fork", self.APP, thread)["output"]

    def threads(self, limit=None):
        return self.command("threads", *(["--limit", limit] if limit else ["--all"])).count("completed")

    def prune(self):
        return self.json("prune", "--keep", 0)["count"]

    def export(self):
        return self.json("export", self.file("out.jsonl"))["count"]

    def restore(self):
        return self.json("import", self.file("export.jsonl"))["count"]

    def draw(self, thread=None):
        return self.command("draw", *(["--thread", thread] if thread else [self.APP]), "--format", "svg")

    def report(self, thread):
        self.command("report", thread, "--output", self.file("out.html"))
        return self.file("out.html").read_text(encoding="utf-8")


INTERFACES = {
    "blocking": Blocking,
    "async": Async,
    "streamed": Streamed,
    "async streamed": AsyncStreamed,
    "command line": CommandLine,
}
