"""The same operations through each interface. Each gives back a plain value that can be checked."""

import asyncio
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx

import stepgraph
from benchmarks import ROOT, chat_protocols
from benchmarks.features import apps
from stepgraph import Approve, Archive, Runtime
from stepgraph.testing import compare
from stepgraph.workers import Client

PROMPT = "Go."
AT_ONCE = 100
CLIENTS = 8
OWNER = {"user": "ann"}


def count_threads(database, key=None):
    with Archive(database, key=key) as archive:
        return len(archive.threads())


class Interface:
    """`app` and `size` name a graph in `apps`. Files go beside the `database`."""

    def __init__(self, app, size, database):
        self.app, self.size, self.database = app, size, database

    def file(self, name):
        return self.database.with_name(name)

    def close(self):
        pass


class Conversing(Interface):
    """An interface that is quick enough for thousands of calls. Subclasses have `run(thread, prompt)`."""

    def turns(self, thread, count):
        return sum(self.run(thread, str(turn)) == str(turn) for turn in range(count))


class InProcess(Conversing):
    """Subclasses say how a method of the Runtime is called."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.loop = asyncio.new_event_loop()
        self.runtime = Runtime(self.graph(), self.database, max_steps=apps.MAX_STEPS)

    def graph(self):
        return getattr(apps, self.app)(self.size)

    def close(self):
        self.runtime.close()
        self.loop.close()

    def run(self, thread, prompt=PROMPT):
        return self.call("run", prompt, thread=thread).output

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

    def pauses(self, limit):
        return len(self.call("pauses", limit=limit))

    def erase(self):
        return len(self.call("erase", metadata=OWNER))

    def backup(self):
        self.call("backup", self.file("copy.db"))
        return count_threads(self.file("copy.db"))

    def signals(self, thread, count):
        self.run(thread)
        for number in range(count):
            self.call("signal", thread, "next", number, request_id=str(number))
        return self.call("resume", thread).output

    def drain(self, thread, count, if_busy):
        for number in range(count):
            self.call("accept", str(number), thread=thread, if_busy=if_busy)
        while (run := self.call("run_due", thread)).status == "stalled" or self.runtime.info(thread).due:
            pass
        return sum(message.role == "user" for message in run.state["messages"])

    def undo(self, thread):
        return len(self.call("undo", thread).state["members"])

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

    def newest(self, thread):
        after = self.runtime.get(thread).turn
        return len([checkpoint.changes for checkpoint in self.runtime.history(thread, after=after)])

    def audit(self):
        return len(list(stepgraph.audit(self.runtime)))

    def compare(self):
        comparison = compare(self.graph(), self.runtime)
        return len(comparison.threads) - len(comparison.changed) - len(comparison.failed)

    def rekey(self):
        stepgraph.rekey(self.database, key := stepgraph.generate_key())
        return count_threads(self.database, key)

    def schedules(self, count):
        client = Client(self.runtime)
        for number in range(count):
            client.schedule(f"daily-{number}", "0 9 * * *", PROMPT)
        return len(client.schedules())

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
                done += (await self.runtime.arun(PROMPT, metadata=OWNER)).status == status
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


class OwnProcess(Interface):
    APP = "benchmarks.features.apps:runtime"

    def process(self, *arguments):
        """The keywords with which `subprocess` runs a stepgraph command."""
        named = {apps.VARIABLE: f"{self.app}:{self.size}", "STEPGRAPH_STORE": str(self.database)}
        command = [sys.executable, "-m", "stepgraph", *map(str, arguments)]
        return {"args": command, "cwd": ROOT, "env": os.environ | named, "encoding": "utf-8"}

    def undone(self, thread):
        with Archive(self.database) as archive:
            return len(archive.get(thread).state["members"])


class CommandLine(OwnProcess):
    """A new process for each command, so every time includes starting Python."""

    def command(self, *arguments, given=""):
        done = subprocess.run(input=given, capture_output=True, timeout=600, **self.process(*arguments))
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

    def undo(self, thread):
        self.json("undo", self.APP, thread)
        return self.undone(thread)

    def audit(self):
        return len(self.command("audit").splitlines())

    def compare(self):
        threads = self.json("compare", self.APP, "--output", self.file("out.html"))["threads"]
        return sum(each["status"] not in ("changed", "failed") for each in threads)

    def erase(self):
        return self.json("erase", "--metadata", "user=ann")["count"]

    def backup(self):
        self.json("backup", self.file("copy.db"))
        return count_threads(self.file("copy.db"))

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


class Http(OwnProcess, Conversing):
    """Requests to `stepgraph serve`, which is up before the clock starts. Lists are read page by page."""

    PAGE = 1000

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.server = subprocess.Popen(stdout=subprocess.PIPE, **self.process("serve", self.APP, "--port", 0))
        url, token = self.server.stdout.readline().split()[-1].split("?token=")
        self.client = httpx.Client(base_url=url, headers={"authorization": f"Bearer {token}"}, timeout=600)

    def close(self):
        self.client.close()
        self.server.terminate()
        self.server.communicate()

    def get(self, path, **query):
        return self.client.get(path, params=query).raise_for_status()

    def post(self, path, **body):
        return self.client.post(path, json=body).raise_for_status().json()

    def run(self, thread, prompt=PROMPT):
        return self.post("runs", message=prompt, thread=thread)["output"]

    def many(self, count, status):
        def share(first):
            return sum(self.post("runs", message=PROMPT)["status"] == status for _ in range(first, count, CLIENTS))

        with ThreadPoolExecutor(CLIENTS) as pool:
            return sum(pool.map(share, range(CLIENTS)))

    def chat(self, protocol, count):
        """Turns of one chat, from a front end that sends only its new message."""
        answered = 0
        for turn in range(count):
            body = chat_protocols.body_for(protocol, "chat", f"m{turn}", str(turn))
            answered += chat_protocols.deltas(self.client.post(protocol, json=body)) == [str(turn)]
        return answered

    def pauses(self, limit):
        return len(self.get("pauses", limit=limit).json())

    def newest(self, thread):
        return len(self.get(f"threads/{thread}/history", after=self.get(f"threads/{thread}").json()["turn"]).json())

    def signals(self, thread, count):
        self.run(thread)
        for number in range(count):
            run = self.post(f"threads/{thread}/signal", name="next", value=number, request_id=str(number))
        return run["output"]

    def undo(self, thread):
        self.post(f"threads/{thread}/undo")
        return self.undone(thread)

    def approve_all(self, thread):
        pauses = self.post("runs", message=PROMPT, thread=thread)["pauses"]
        answers = {pause["id"]: {"decision": "approve"} for pause in pauses}
        return self.post(f"threads/{thread}/resume", answers=answers)["output"]

    def history(self, thread):
        found = []
        while page := self.get(f"threads/{thread}/history", after=len(found) - 1, limit=self.PAGE).json():
            found += page
        return sum("tools" in checkpoint["nodes"] for checkpoint in found)

    def fork(self, thread):
        return self.post(f"threads/{thread}/fork")["output"]

    def threads(self, limit=None):
        count = 0
        while count != limit and (page := self.get("threads", offset=count, limit=limit or self.PAGE).json()):
            count += len(page)
        return count

    def draw(self, thread=None):
        return self.get(f"threads/{thread}/picture" if thread else "graph").text

    def report(self, thread):
        return self.get(f"threads/{thread}/report").text


INTERFACES = {
    "blocking": Blocking,
    "async": Async,
    "streamed": Streamed,
    "async streamed": AsyncStreamed,
    "command line": CommandLine,
    "HTTP": Http,
}
