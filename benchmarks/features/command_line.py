"""The `stepgraph` command, and the agent as the tool of `stepgraph mcp`."""

import json
import os
import subprocess
import sys
from contextlib import closing

from benchmarks import ROOT
from benchmarks.features.interface import APPROVE, PROMPT, THREAD, Answering, Approving, Outcome, count_threads
from benchmarks.features.processes import Child
from stepgraph import UNDO, Archive, generate_key
from stepgraph.cli import main
from stepgraph.workers import Client

APP = f"{__name__}:runtime"
MCP_META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientInfo": {"name": "benchmark", "version": "1"},
    "io.modelcontextprotocol/clientCapabilities": {"elicitation": {"form": {}}},
}


def _command(setup, arguments, key):
    """What a forked process does. It puts the application where `APP` names it."""
    sys.modules[__name__].runtime = setup.runtime
    if arguments[0] not in ("run", "chat", "resume", "signal", "undo", "fork", "serve", "mcp", "worker"):
        os.environ["STEPGRAPH_STORE"] = str(setup.database)
    if key:
        os.environ["STEPGRAPH_KEY"] = key
    with setup.database.with_name("stderr").open("w", buffering=1) as sys.stderr:
        main([str(each) for each in arguments])
    sys.stderr = sys.__stderr__


def start_command(setup, *arguments, key=None):
    return Child(_command, setup, arguments, key)


def _outcome(run):
    return Outcome(run["output"], [pause["id"] for pause in run["pauses"]])


class CommandLine(Approving):
    """Each command is a new process. A row of turns or answers is typed into one command."""

    def command(self, *arguments, given="", key=None):
        with closing(start_command(self.setup, *arguments, key=key)) as child:
            printed = child.communicate(given)
        if not printed:
            raise RuntimeError(f"stepgraph {arguments[0]} printed no result: {self.file('stderr').read_text()[-900:]}")
        return printed

    def json(self, *arguments, **options):
        return json.loads(self.command(*arguments, "--json", **options))

    def help(self):
        """The one command that starts Python too."""
        command = [sys.executable, "-m", "stepgraph", "--help"]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout

    def run(self, prompt=PROMPT, *options, given=""):
        return self.command("run", APP, prompt, "--thread", THREAD, *options, given=given).strip()

    def start(self, prompt):
        return _outcome(self.json("run", APP, "--input", "@-", "--thread", THREAD, given=json.dumps(prompt)))

    def resume(self, answers, by="bo"):
        options = "--answers", "@-", "--by", by, "--role", "manager"
        return _outcome(self.json("resume", APP, THREAD, *options, given=json.dumps(answers)))

    def answer_all(self, prompt=PROMPT, answer=APPROVE):
        if self.setup.app == "pauses":
            return super().answer_all(prompt, answer)
        line = "approve" if answer == APPROVE else answer
        return self.run(prompt, "--ask", given=f"{line}\n" * self.setup.size)

    def _chat(self, lines):
        return self.command("chat", APP, "--thread", THREAD, "--ask", given="".join(f"{line}\n" for line in lines))

    def turns(self, count):
        answers = self._chat(range(count)).split()
        return sum(answer == str(turn) for turn, answer in enumerate(answers))

    def write_while_paused(self, count, if_busy):
        self._chat(["refund", *(f"/{if_busy} {number}" for number in range(count)), "approve"])
        return self.user_messages() - 1

    def signal(self):
        self.start("wait")
        self.command("signal", APP, THREAD, "next", 1)
        return self.resume({}).output

    def background(self, count):
        with self.setup.runtime() as runtime:
            client = Client(runtime)
            for _ in range(count):
                client.submit(PROMPT)
        with closing(start_command(self.setup, "worker", APP)):
            return self.wait_for_workers()

    def history(self):
        return sum("tools" in checkpoint["nodes"] for checkpoint in self.json("show", THREAD)["history"])

    def newest(self):
        return len(self.json("show", THREAD, "--limit", 2)["history"])

    def transcript(self):
        return self.command("show", THREAD, "--messages").count("> ")

    def fork(self):
        return self.json("fork", APP, THREAD)["output"]

    def threads(self, limit=None):
        return self.command("threads", *(["--limit", limit] if limit else ["--all"])).count("completed")

    def costs(self):
        return self.command("threads", "--all", "--usage").count("completed")

    def pauses(self, limit=None):
        return self.command("pauses", *(["--limit", limit] if limit else ["--all"])).count("Approval needed")

    def undo(self, prompt=None):
        if prompt:
            self.run(prompt)
        return self.json("undo", APP, THREAD)["path"].count(UNDO)

    def audit(self):
        return len(self.command("audit").splitlines())

    def compare(self):
        threads = self.json("compare", APP, "--output", self.file("out.html"))["threads"]
        return sum(each["status"] not in ("changed", "failed") for each in threads)

    def delete(self):
        self.run()
        return self.json("delete", THREAD)["count"]

    def erase(self):
        return self.json("erase", "--metadata", "user=ann")["count"]

    def backup(self):
        self.json("backup", self.file("copy.db"))
        return count_threads(self.file("copy.db"))

    def rekey(self):
        return self.json("rekey", key=generate_key())["count"]

    def prune(self):
        return self.json("prune", "--keep", 0)["count"]

    def export(self):
        return self.json("export", self.file("out.jsonl"))["count"]

    def restore(self):
        return self.json("import", self.file("export.jsonl"))["count"]

    def import_langgraph(self):
        self.command("import-langgraph", "benchmarks.features.outside:langgraph_chat", APP)
        return count_threads(self.setup.database)

    def schedules(self):
        return self.command("schedules").count("daily-")

    def draw_graph(self):
        return self.command("draw", APP, "--format", "svg")

    def draw_run(self):
        return self.command("draw", "--thread", THREAD, "--format", "svg")

    def report(self):
        self.command("report", THREAD, "--output", self.file("out.html"))
        return self.file("out.html").read_text(encoding="utf-8")


class Mcp(Answering):
    """Calls to `stepgraph mcp` over standard input and output. It is up before the clock starts."""

    def __init__(self, setup):
        super().__init__(setup)
        with Archive(setup.database, create=True, key=setup.key) as archive:
            # A call can name only a thread that exists.
            self._thread = THREAD if archive.info(THREAD) else None
        self._server = start_command(setup, "mcp", APP)
        self._request("tools/list")

    def close(self):
        self._server.close()

    def cpu_seconds(self):
        return super().cpu_seconds() + self._server.cpu_seconds()

    def _request(self, method, **params):
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": MCP_META}}
        print(json.dumps(request), file=self._server.stdin, flush=True)
        return json.loads(self._server.stdout.readline())["result"]

    def _call(self, **params):
        result = self._request("tools/call", name="agent", **params)
        if "inputRequests" in result:
            self._thread = result["requestState"]
            return Outcome(None, list(result["inputRequests"]))
        self._thread = result["structuredContent"]["thread"]
        return Outcome(result["structuredContent"].get("output"), [])

    def start(self, prompt):
        return self._call(arguments={"message": prompt, "thread": self._thread})

    def resume(self, answers):
        forms = {
            pause: {"action": "accept", "content": answer if answer == APPROVE else {"answer": answer}}
            for pause, answer in answers.items()
        }
        return self._call(requestState=self._thread, inputResponses=forms)

    def many(self, count, status):
        results = (self._request("tools/call", name="agent", arguments={"message": PROMPT}) for _ in range(count))
        # A call that pauses comes back with its forms, and no status.
        return sum(each.get("structuredContent", {"status": "paused"})["status"] == status for each in results)
