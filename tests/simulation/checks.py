"""What must be true of a thread whenever no call is running, judged by the ledger."""

import time
from collections import Counter

from stepgraph.journal.records import PauseAnswered
from stepgraph.nodes.tools import NOT_RUN
from tests.simulation.ledger import order_of
from tests.simulation.plans import Work, missing_in, walk

FINISHED = ("completed", "cancelled")


def summary(run):
    """All that two readers of the same thread must agree on."""
    names = ("status", "state", "pauses", "path", "next", "checkpoint", "turn", "error", "usage", "forked_from")
    return {name: getattr(run, name) for name in names}


def check_same(one, other, what):
    differences = {name: (value, other[name]) for name, value in one.items() if value != other[name]}
    assert not differences, f"{what}: {differences}"


def user_texts(messages):
    return [message.content for message in messages if message.role == "user"]


class Audit:
    """One look at a thread, as a new process reads it."""

    def __init__(self, archive, thread, plan, ledger):
        self.run = archive.get(thread)
        self.state = self.run.state
        self.history = list(self.run.history(children=True))
        self._archive, self._plan, self._ledger, self._account = archive, plan, ledger, ledger.accounts[thread]

    def check(self):
        self._check_history()
        self._check_work()
        self._check_tool_results()
        self._check_turns()
        self._check_inputs()
        self._check_signals()
        self._check_due_time()
        _check_deliveries("update", self._account.updates, self.state["notes"])

    def _check_history(self):
        run, history = self.run, self.history
        assert run.status != "running", "The thread is still held"
        assert [each.id for each in history] == list(range(run.checkpoint + 1))
        outermost = [each for each in history if not each.scope]
        assert outermost[-1].state == self.state, "History ends with another state"
        open_pauses = {task.pause.id for step in run.open_steps for task in step.tasks if task.pause}
        listed = {pause.id for pause in run.pauses if pause.kind != "breakpoint"}
        assert listed <= open_pauses, "The thread lists a pause that has closed"
        assert listed == open_pauses or run.status == "stalled", "The thread does not list an open pause"
        assert not (run.status in FINISHED and (run.pauses or run.next)), "A finished thread has work left"
        is_new_fork = run.forked_from is not None
        assert run.status != "paused" or run.pauses or is_new_fork, "The thread is paused, and waits for nothing"

    def _check_work(self):
        for label, count in Counter(self.state["log"]).items():
            assert label in self._account.done, f"{label} counts as done, and did not happen"
            assert count == 1 or order_of(label) in self._ledger.restarted, f"{label} is in the state {count} times"
        self._account.stored.update(self.state["log"])

    def _check_tool_results(self):
        account, refs = self._account, {}
        for message in self.state["messages"]:
            if message.role == "assistant":
                refs.update((call.id, call.arguments.get("ref")) for call in message.tool_calls)
            elif message.role == "tool":
                assert message.call_id in refs, f"{message} answers no open call"
                ref = refs.pop(message.call_id)
                assert ref is None or message.is_error or ref in account.done, f"{ref} has a result, and never ran"
                if message.content == NOT_RUN and ref in account.own and order_of(ref) not in self._ledger.restarted:
                    assert ref in account.was_asked_about, f"{ref} ran, and the model is told that it did not"
        assert not (refs and self.run.status in FINISHED), f"The calls {refs} have no result"

    def _check_turns(self):
        """Each turn is judged by the checkpoints that follow its input."""
        turns = []
        for checkpoint in self.history:
            if checkpoint.kind == "turn":
                turns.append([])
            if turns and not checkpoint.scope:
                turns[-1].append(checkpoint)
        forked_at = max((each.id for each in self.history if each.forked_from), default=-1)
        for turn in turns if self.run.status in FINISHED else turns[:-1]:
            endings = [each.kind for each in turn if each.kind in ("cancel", "undo")]
            if not endings:
                missing = missing_in(self._plan.blocks, turn[-1].state, self._ledger)
                assert not missing, f"A turn completed without {missing}"
            elif endings[-1] == "undo" and turn[0].id > forked_at:
                self._check_undone(turn[-1].state, order=user_texts(turn[0].state["messages"])[-1])

    def _check_undone(self, state, order):
        account = self._account
        for block, _ in walk(self._plan.blocks):
            if isinstance(block, Work) and block.has_undo:
                left = [each for each in block.labels(order) if each in state["log"] and each not in account.undone]
                assert len(left) <= account.undos_answered[block.name], f"The undo has left out {left}"

    def _check_inputs(self):
        found = user_texts(self.state["messages"])
        waiting = [item.value["messages"] for item in self.run.inbox if item.kind != "signal"]
        _check_deliveries("input", self._account.inputs, found + waiting)
        queued = [text for text in found + waiting if text.startswith("queued") and text in self._account.inputs]
        assert queued == [text for text in self._account.inputs if text in queued], f"Out of order: {queued}"

    def _check_signals(self):
        records = self._archive.reader.records(self.run.thread)
        used = [each.answer.value for each in records if isinstance(each, PauseAnswered) and each.by == "signal"]
        found = used + [item.value for item in self.run.inbox if item.kind == "signal"]
        _check_deliveries("signal", self._account.signals, found)
        own = [value for value in found if value in self._account.signals]
        assert own == [value for value in self._account.signals if value in own], f"Out of order: {own}"
        written = [value for value in self.state["answers"].values() if value.startswith("signal")]
        assert not Counter(written) - Counter(used), f"The state has the signals {written}, but {used} were used"

    def _check_due_time(self):
        """A worker looks only at `due`, so whatever needs no person must be in it."""
        run, now = self.run, time.time()
        times = [now] if run.status == "stalled" else []
        if run.status in FINISHED:
            times += [item.not_before or now for item in run.inbox if item.kind != "signal"][:1]
        for pause in run.pauses if run.status == "paused" else ():
            if pause.deadline:
                times.append(pause.deadline)
            if pause.kind == "signal" and any(item.kind == "signal" for item in run.inbox):
                times.append(now)
            assert pause.id in self._ledger.announced or run.due, f"Nobody will hear of {pause}"
        if times:
            assert run.due is not None and run.due <= max(now, min(times)), f"It is due at {run.due}, not {min(times)}"


def _check_deliveries(kind, sent, found):
    """What a crash left unknown is settled by this first look."""
    for text, count in Counter(found).items():
        assert count == 1, f"The {kind} {text} is there {count} times"
    for text, fate in sent.items():
        if fate == "unknown":
            sent[text] = "stored" if text in found else "refused"
        assert (text in found) == (sent[text] == "stored"), f"The {kind} {text} was {fate}, and the thread has {found}"
