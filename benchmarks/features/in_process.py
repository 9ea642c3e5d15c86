"""The Python interfaces: blocking and async, each also streamed."""

import asyncio

import stepgraph
from benchmarks.features import outside
from benchmarks.features.interface import (
    APPROVE,
    IDLE_SECONDS,
    OWNER,
    PROMPT,
    THREAD,
    Approving,
    Outcome,
    count_threads,
)
from stepgraph import UNDO
from stepgraph.interop import aimport_langgraph, import_langgraph
from stepgraph.testing import compare
from stepgraph.workers import Client, Worker

AT_ONCE = 100
STREAMS = {"run": "stream", "resume": "stream_resume"}


def _outcome(run):
    return Outcome(run.output, [pause.id for pause in run.pauses])


class InProcess(Approving):
    """Subclasses have `call`, which says how a method of the Runtime is called."""

    def __init__(self, setup, **options):
        super().__init__(setup)
        self.loop = asyncio.new_event_loop()
        self.runtime = setup.runtime(**options)

    def close(self):
        self.runtime.close()
        self.loop.close()

    def start(self, prompt):
        return _outcome(self.call("run", prompt, thread=THREAD, metadata=OWNER))

    def resume(self, answers, by=None):
        return _outcome(self.call("resume", THREAD, answers, by=by, roles=["manager"]))


class Upkeep(InProcess):
    """What has no streamed form."""

    def fork(self):
        return self.call("fork", THREAD).output

    def threads(self, limit=None):
        return len(self.call("threads", limit=limit))

    def prune(self):
        return len(self.call("prune", keep=0))

    def delete(self):
        self.run()
        self.call("delete", THREAD)
        return self.runtime.info(THREAD) is None

    def export(self):
        return self.call("export_threads", self.file("out.jsonl"))

    def restore(self):
        return len(self.call("import_threads", self.file("export.jsonl")))

    def pauses(self, limit=None):
        return len(self.call("pauses", limit=limit))

    def erase(self):
        return len(self.call("erase", metadata=OWNER))

    def backup(self):
        self.call("backup", self.file("copy.db"))
        return count_threads(self.file("copy.db"))

    def signals(self, count, prompt=PROMPT):
        self.run(prompt)
        for _ in range(count):
            self.call("signal", THREAD, "next", 1)
        return self.call("resume", THREAD).output

    def signal(self):
        return self.signals(1, "wait")

    def write_while_paused(self, count, if_busy):
        answers = dict.fromkeys(self.start("refund").pauses, APPROVE)
        for number in range(count):
            self.call("accept", str(number), thread=THREAD, if_busy=if_busy)
        self.resume(answers)
        while self.runtime.info(THREAD).due:
            self.call("run_due", THREAD)
        return self.user_messages() - 1

    def undo(self, prompt=None):
        if prompt:
            self.run(prompt)
        return self.call("undo", THREAD).path.count(UNDO)

    def history(self):
        return sum(self.measure_history(lambda checkpoint: "tools" in checkpoint.nodes))

    def states(self):
        return max(self.measure_history(lambda checkpoint: len(checkpoint.state["messages"])))

    def newest(self):
        after = self.call("get", THREAD).turn
        return len(self.measure_history(lambda checkpoint: checkpoint.changes, after))

    def transcript(self):
        return len(self.call("get", THREAD).state["messages"])


class Blocking(Upkeep):
    def call(self, method, *arguments, **options):
        return getattr(self.runtime, method)(*arguments, **options)

    def measure_history(self, measure, after=-1):
        return [measure(checkpoint) for checkpoint in self.runtime.history(THREAD, after=after)]

    def many(self, count, status):
        return sum(self.runtime.run(PROMPT).status == status for _ in range(count))

    def costs(self):
        return len([self.runtime.get(each.thread).cost for each in self.runtime.threads()])

    def audit(self):
        return len(list(stepgraph.audit(self.runtime)))

    def compare(self):
        comparison = compare(self.setup.graph(), self.runtime)
        return len(comparison.threads) - len(comparison.changed) - len(comparison.failed)

    def rekey(self):
        key = stepgraph.generate_key()
        stepgraph.rekey(self.setup.database, key)
        return count_threads(self.setup.database, key)

    def import_langgraph(self):
        import_langgraph(outside.langgraph_chat(self.file("langgraph.db")), self.runtime)
        return self.threads()

    def schedule(self, count):
        client = Client(self.runtime)
        for number in range(count):
            client.schedule(f"daily-{number}", "0 9 * * *", PROMPT)
        return self.schedules()

    def schedules(self):
        return len(Client(self.runtime).schedules())

    def remember(self, count):
        for number in range(count):
            self.runtime.memory.put("notes", str(number), f"note {number}")
        return len(self.runtime.memory.list("notes"))

    def _saved(self, view, name):
        view.save(self.file(name))
        return self.file(name).read_text(encoding="utf-8")

    def draw_graph(self):
        return self._saved(stepgraph.draw(self.setup.graph()), "out.svg")

    def draw_run(self):
        return self._saved(stepgraph.draw(self.runtime.get(THREAD)), "out.svg")

    def report(self):
        return self._saved(stepgraph.report(self.runtime.get(THREAD)), "out.html")


class Async(Upkeep):
    _followers = ()

    def close(self):
        for follower in self._followers:
            follower.cancel()
        self.loop.run_until_complete(asyncio.sleep(0))
        super().close()

    def call(self, method, *arguments, **options):
        return self.loop.run_until_complete(getattr(self.runtime, f"a{method}")(*arguments, **options))

    def measure_history(self, measure, after=-1):
        async def measures():
            return [measure(checkpoint) async for checkpoint in self.runtime.ahistory(THREAD, after=after)]

        return self.loop.run_until_complete(measures())

    def many(self, count, status):
        async def worker(share):
            done = 0
            for _ in range(share, count, AT_ONCE):
                done += (await self.runtime.arun(PROMPT, metadata=OWNER)).status == status
            return done

        async def everyone():
            return sum(await asyncio.gather(*map(worker, range(AT_ONCE))))

        return self.loop.run_until_complete(everyone())

    def background(self, count):
        async def submit_and_work():
            client = Client(self.runtime)
            async with Worker(self.runtime):
                for _ in range(count):
                    await client.asubmit(PROMPT)
                return await asyncio.to_thread(self.wait_for_workers)

        return self.loop.run_until_complete(submit_and_work())

    def idle(self, count):
        """That many callers wait for a thread that no worker takes."""
        if not self._followers:
            client = Client(self.runtime)
            client.submit(PROMPT, thread=THREAD)
            self._followers = [self.loop.create_task(client.await_(THREAD)) for _ in range(count)]
            self.loop.run_until_complete(asyncio.sleep(1))
        self.loop.run_until_complete(asyncio.sleep(IDLE_SECONDS))
        return sum(not follower.done() for follower in self._followers)

    def import_langgraph(self):
        self.loop.run_until_complete(aimport_langgraph(outside.langgraph_chat(self.file("langgraph.db")), self.runtime))
        return self.threads()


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

    def stop(self, count):
        async def follow_and_stop():
            tokens = 0
            async for event in self.runtime.astream(PROMPT, thread=THREAD):
                tokens += event.type == "token"
                if event.type == "token" and tokens == count:
                    stopping = asyncio.create_task(self.runtime.acancel(THREAD))
            return await stopping

        return len(self.loop.run_until_complete(follow_and_stop()).state["messages"][-1].content.split())
