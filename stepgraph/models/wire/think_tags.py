"""Reasoning that a server leaves in the text, between `<think>` and `</think>`.

Some chat templates write the opening tag into the prompt, so that only the closing tag comes. Nothing before that tag
shows that the text is reasoning, so a stream has by then passed it on as text. The finished message is right either
way. For a model that is known to do this, the text is held back until it is clear what it is.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Literal

from stepgraph.models.messages import AssistantMessage, Json
from stepgraph.models.streams import Delta
from stepgraph.models.wire.conversation import ORIGIN
from stepgraph.models.wire.format import Post, ReplyParser
from stepgraph.models.wire.results import REASONING_FIELD

OPEN, CLOSE = "<think>", "</think>"

_THINKS_FIRST = re.compile(r"qwq|deepseek-r1|-thinking|minimax-m", re.IGNORECASE)
_NEVER_TAGS = re.compile(r"claude|gpt-\d|o\d")


class ThinkTags:
    """Remembers which models of one server leave out the opening tag. Until one has replied, its name decides."""

    def __init__(self) -> None:
        self._opens_untagged: dict[str, bool] = {}

    def around(self, parser: ReplyParser, model: str, origin: str) -> ReplyParser:
        """Return a parser that does what `parser` does, and moves tagged text into the reply's reasoning."""
        if _NEVER_TAGS.match(model):
            return parser
        hold_back = self._opens_untagged.get(model, bool(_THINKS_FIRST.search(model)))
        return _TagParser(parser, ThinkSplitter(hold_back=hold_back), origin, partial(self._note, model))

    def _note(self, model: str, opened_untagged: bool) -> None:
        self._opens_untagged[model] = opened_untagged


class _TagParser(ReplyParser):
    def __init__(
        self, inner: ReplyParser, splitter: "ThinkSplitter", origin: str, note: Callable[[bool], None]
    ) -> None:
        self._inner = inner
        self._splitter = splitter
        self._origin = origin
        self._note = note
        self._has_streamed_text = False

    def has_ended(self) -> bool:
        return self._inner.has_ended()

    def add_document(self, document: dict[str, Json]) -> None:
        self._inner.add_document(document)

    def add_event(self, event: dict[str, Json]) -> Delta | None:
        delta = self._inner.add_event(event)
        if delta is None:
            return None
        if delta.reasoning:
            self._splitter.expect_no_tags()
        if not delta.text:
            return delta
        self._has_streamed_text = True
        shown = self._splitter.add(delta.text)
        if not delta.reasoning:
            return shown
        return Delta(shown.text, delta.reasoning + shown.reasoning) if shown else Delta(reasoning=delta.reasoning)

    def finish(self) -> Delta | Post:
        outcome = self._inner.finish()
        if isinstance(outcome, Post):
            return replace(outcome, parser=self)
        reply = outcome.message or AssistantMessage()
        text, thought = self._split(reply)
        if text != reply.content:
            marks = {} if reply.reasoning else {REASONING_FIELD: "tags", ORIGIN: self._origin}
            reply = replace(
                reply, content=text, reasoning=reply.reasoning or thought, extra={**(reply.extra or {}), **marks}
            )
        if self._has_streamed_text:
            held_back = self._splitter.end()
            text, thought = held_back.text, held_back.reasoning
        return Delta(text, thought, reply)

    def _split(self, reply: AssistantMessage) -> tuple[str, str]:
        """Return the answer and the reasoning in a reply's text. It is split afresh, since no event may have had it."""
        if not reply.content:
            return "", ""
        splitter = ThinkSplitter()
        if reply.reasoning:
            splitter.expect_no_tags()
        splitter.add(reply.content)
        splitter.end()
        self._note(splitter.was_unopened)
        return "".join(splitter.text), "".join(splitter.reasoning)


class ThinkSplitter:
    """Splits a reply's text into reasoning and answer, piece by piece.

    It is in one of five states: "start", until the text shows whether it opens with a tag; "thinking", between the
    tags; "after", in the blank space that follows them; "answer", where tags no longer count; and "untagged", in text
    that had no opening tag but that a closing one may still turn into reasoning.

    Attributes:
        text: The pieces of the answer so far.
        reasoning: The pieces of the reasoning so far.
        was_unopened: Whether a closing tag came without an opening one.
    """

    def __init__(self, *, hold_back: bool = False) -> None:
        self.text: list[str] = []
        self.reasoning: list[str] = []
        self.was_unopened = False
        self._state: Literal["start", "thinking", "after", "untagged", "answer"] = "start"
        self._hold_back = hold_back
        self._has_own_field = False
        self._pending = ""

    def expect_no_tags(self) -> None:
        """Note that the server sends reasoning in a field of its own, so that only a tag at the very start counts."""
        self._hold_back = False
        self._has_own_field = True

    def add(self, piece: str) -> Delta | None:
        """Take in a piece of the text, and return what can be shown now."""
        is_plain = self._state == "answer" or (self._state == "untagged" and not self._pending and "<" not in piece)
        if is_plain:
            return self._answer(piece)
        piece, self._pending = self._pending + piece, ""
        if self._state == "start":
            return self._at_start(piece)
        if self._state == "thinking":
            return self._in_thought(piece)
        if self._state == "after":
            return self._after_thought(piece, "")
        return self._look_for_close(piece)

    def end(self) -> Delta:
        """Return whatever was kept back, now that no more text will come."""
        rest, self._pending = self._pending, ""
        if self._state == "thinking":
            self.reasoning.append(rest.rstrip())
            return Delta(reasoning=rest.rstrip())
        if self._state == "untagged" and rest.endswith(CLOSE):
            last = self._look_for_close(rest + "\n")
            if self.was_unopened:
                return last or Delta()
            self.text[-1] = rest
        else:
            self.text.append(rest)
        return Delta("".join(self.text) if self._hold_back else rest)

    def _answer(self, piece: str) -> Delta | None:
        self.text.append(piece)
        return Delta(piece) if piece and not self._hold_back else None

    def _at_start(self, piece: str) -> Delta | None:
        opening = piece.lstrip()
        if opening.startswith(OPEN):
            self._state, self._hold_back = "thinking", False
            return self._in_thought(opening.removeprefix(OPEN))
        if opening.startswith(CLOSE):
            self._hold_back = False
            return self._after_thought(opening.removeprefix(CLOSE), "")
        if OPEN.startswith(opening) or CLOSE.startswith(opening):
            self._pending = piece
            return None
        if self._has_own_field:
            self._state = "answer"
            return self._answer(piece)
        self._state = "untagged"
        return self._look_for_close(piece)

    def _in_thought(self, piece: str) -> Delta | None:
        thought, closed, rest = piece.partition(CLOSE)
        if not self.reasoning:
            thought = thought.lstrip()
        ready = thought.rstrip() if closed else _before_partial_tag(thought).rstrip()
        if ready:
            self.reasoning.append(ready)
        if closed:
            return self._after_thought(rest, ready)
        self._pending = thought[len(ready) :]
        return Delta(reasoning=ready) if ready else None

    def _after_thought(self, piece: str, thought: str) -> Delta | None:
        answer = piece.lstrip()
        self._state = "answer" if answer else "after"
        self.text.append(answer)
        return Delta(answer, thought) if answer or thought else None

    def _look_for_close(self, piece: str) -> Delta | None:
        before, closed, after = piece.partition(CLOSE)
        if not closed or not after:
            ready = before if closed else _before_partial_tag(piece)
            self._pending = piece[len(ready) :]
            return self._answer(ready)
        thought = "".join(self.text) + before
        if _is_quoted(thought, after):
            return self._answer(piece)
        unshown = thought.strip() if self._hold_back or not any(self.text) else before.rstrip()
        self.text.clear()
        self.reasoning.append(thought.strip())
        self.was_unopened, self._hold_back = True, False
        return self._after_thought(after, unshown)


def _before_partial_tag(text: str) -> str:
    """Return `text` without an ending that may turn out to be the closing tag."""
    start = text.rfind("<", -len(CLOSE))
    return text[:start] if start >= 0 and CLOSE.startswith(text[start:]) else text


def _is_quoted(before: str, after: str) -> bool:
    """Whether a closing tag is part of an answer: in code, in JSON, beside an opening tag, or amid a sentence."""
    if OPEN in before or before.count("`") % 2 or before.lstrip().startswith(('{"', "{\n", '["', "[{")):
        return True
    return before.endswith((" ", '"', "'", "(")) and not after.startswith(("\n", "\r"))
