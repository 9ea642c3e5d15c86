"""The page of a comparison. This gathers its data, and views/static/compare.js draws it."""

from collections.abc import Mapping, Sequence

from stepgraph.archive.results import Run
from stepgraph.testing.comparing.threads import ThreadComparison
from stepgraph.testing.comparing.turns import TurnPair, Written
from stepgraph.views.page import STATIC, page
from stepgraph.views.page_values import MAX_CHARS, PageValues
from stepgraph.views.plain import JsonObject

_VALUES = PageValues(MAX_CHARS)


def comparison_page(
    summary: str, threads: Sequence[ThreadComparison], totals: Mapping[str, object], scored: int
) -> str:
    """The whole document. `totals` has the sums of each side, and `scored` counts the threads in its mean scores."""
    data = {
        "summary": summary,
        "totals": _VALUES.value(totals),
        "scored": scored,
        "threads": [_thread(each) for each in threads],
    }
    return page("Comparison · stepgraph", [STATIC / "compare.css", STATIC / "compare.js"], data)


def _thread(each: ThreadComparison) -> JsonObject:
    shown: dict[str, object] = {
        "name": each.thread,
        "title": each.recorded.title if each.recorded else "",
        "status": each.status,
        "stopped": each.stopped,
        "error": each.error,
        "played": list(each.played),
        "recorded": _side(each.recorded, each.recorded_score),
        "replayed": _side(each.replayed, each.replayed_score),
    }
    if difference := each.difference:
        shown["difference"] = {"turn": difference.turn, "place": difference.place, "text": difference.text}
    return {**_VALUES.value(shown), "turns": [_turn(turn) for turn in each.turns]}


def _side(run: Run | None, score: float | None) -> dict[str, object] | None:
    return {"usage": run.usage, "cost": run.cost, "score": score} if run else None


def _turn(turn: TurnPair) -> JsonObject:
    rows = [
        {"recorded": _written(row.recorded), "replayed": _written(row.replayed), "differs": row.differs}
        for row in turn.rows
    ]
    return {"rows": rows, "was_replayed": turn.was_replayed}


def _written(written: Written | None) -> JsonObject | None:
    if written is None:
        return None
    if written.path is None:
        return {"place": written.place, "message": _VALUES.messages([written.value])[0]}
    return {"place": written.place, "path": _VALUES.value(list(written.path)), "value": _VALUES.value(written.value)}
