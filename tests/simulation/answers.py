"""The people who answer pauses. They tell the truth, and the ledger notes what they allow."""

from typing import NamedTuple

from stepgraph import UNDO, Approve, Edit, GiveUp, Reject, Respond, RunAgain, ToolCall
from tests.simulation.ledger import ALWAYS, label_of

ANSWERABLE = ("question", "approval", "in_doubt")


class Reply(NamedTuple):
    """An answer, and a function that takes its permission back if the answer turns out not to have been stored."""

    answer: object
    withdraw: object = lambda: None


def reply_to(pause, run, account, random, *, is_helpful):
    """Somebody who `is_helpful` never gives up."""
    if pause.kind == "in_doubt":
        return _to_doubt(pause, run, account, random, is_helpful)
    if isinstance(pause.value, ToolCall):
        return _to_call(pause.value, account, random, is_helpful)
    if pause.kind == "question" or random.random() < 0.2:
        return Reply("no")
    return _approval("yes", pause.value, account)


def _approval(answer, subject, account):
    account.approved.append(subject)
    return Reply(answer, lambda: account.approved.remove(subject))


def _to_call(call, account, random, is_helpful):
    roll = random.random()
    if roll < 0.15:
        return Reply(Reject("No."))
    if roll < 0.3 and not is_helpful:
        arguments = {**call.arguments, "amount": random.randint(1, 9)}
        return _approval(Edit(arguments), tuple(sorted(arguments.items())), account)
    if roll > 0.9:
        return _approval(Approve(remember=True), ALWAYS, account)
    return _approval(Approve(), tuple(sorted(call.arguments.items())), account)


def _to_doubt(pause, run, account, random, is_helpful):
    roll = random.random()
    if pause.node == UNDO:
        node = pause.value["undo"].rpartition("/")[2].partition("_")[0]
        if roll < 0.6:
            return _run_again(("undo", node), account)
        account.undos_answered[node] += 1
        return Reply(GiveUp() if roll < 0.8 else Respond(None))
    is_call = isinstance(pause.value, ToolCall)
    label = pause.value.arguments["ref"] if is_call else label_of(run.state["order"], pause.node, pause.item)
    if roll < 0.25 and not is_helpful:
        return Reply(GiveUp())
    if roll < 0.8 and label in account.done:
        account.own.add(label)
        account.was_asked_about.add(label)
        return Reply(Respond(f"done {label}" if is_call else {"log": [label]}))
    account.was_asked_about.add(label)
    return _run_again(label, account)


def _run_again(key, account):
    account.may_repeat[key] += 1
    return Reply(RunAgain(), lambda: account.may_repeat.subtract([key]))
