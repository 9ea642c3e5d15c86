"""`Fallback`: several models as one, each standing in for those before it."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from stepgraph.errors import ModelError
from stepgraph.models.attempts import log
from stepgraph.models.chat import ChatModel, Request, ToolSpec
from stepgraph.models.convert import Prompt, as_messages
from stepgraph.models.messages import AssistantMessage
from stepgraph.models.streams import AsyncDeltas, Delta, Deltas


class Fallback(ChatModel):
    """Asks each model in turn, after that model's own retries, until one replies.

    It moves on after a `ModelError` for which `when` holds, and never once output has reached the caller. Each model
    keeps its own defaults. A call's options go to all of them, except `model`, which goes to the first.
    """

    def __init__(
        self, model: ChatModel, *others: ChatModel, when: Callable[[ModelError], bool] = lambda error: True
    ) -> None:
        self.models = (model, *others)
        for each in self.models:
            if not isinstance(each, ChatModel):
                raise TypeError(f"Fallback takes ChatModels, one per argument, not {type(each).__name__}.")
        self.name, self.provider, self.defaults, self.max_retries = model.name, model.provider, model.defaults, 0
        self.cancellable = all(each.cancellable for each in self.models)
        self.has_structured_output = all(each.has_structured_output for each in self.models)
        self._when = when

    @cached_property
    def context_window(self) -> int | None:
        """The smallest of the windows that are known."""
        return min(filter(None, (model.context_window for model in self.models)), default=None)

    def answered_by(self, reply: AssistantMessage) -> ChatModel:
        named = [model for model in self.models if (reply.model or "").startswith(model.name)]
        return max(named, key=lambda model: len(model.name), default=self.models[0]).answered_by(reply)

    def cost(self, reply: AssistantMessage) -> float | None:
        return self.answered_by(reply).cost(reply)

    def __repr__(self) -> str:
        return f"Fallback({', '.join(map(repr, self.models))})"

    def forces_a_call(self) -> bool:
        return any(model.forces_a_call() for model in self.models)

    def check_options(self, options: Mapping[str, Any]) -> None:
        for model in self.models:
            model.check_options(options)

    def _request(self, prompt: Prompt, tools: Sequence[ToolSpec], options: dict[str, Any], *, stream: bool) -> Request:
        # The options stay unmerged, for each model to merge with its own defaults.
        self.check_options(options)
        return Request(self.name, as_messages(prompt), tools, options, stream)

    def reply(self, request: Request) -> Deltas:
        for place, model in enumerate(self.models):
            options, delta = self._options(request, place), None
            try:
                if not request.stream:
                    yield Delta(message=model.call(request.messages, request.tools, **options))
                    return
                with model.stream(request.messages, request.tools, **options) as stream:
                    for delta in stream:
                        yield delta
                return
            except ModelError as error:
                if delta or not self._moves_on(place, error):
                    raise

    async def areply(self, request: Request) -> AsyncDeltas:
        for place, model in enumerate(self.models):
            options, delta = self._options(request, place), None
            try:
                if not request.stream:
                    yield Delta(message=await model.acall(request.messages, request.tools, **options))
                    return
                async with model.astream(request.messages, request.tools, **options) as stream:
                    async for delta in stream:
                        yield delta
                return
            except ModelError as error:
                if delta or not self._moves_on(place, error):
                    raise

    def _options(self, request: Request, place: int) -> dict[str, Any]:
        return {name: value for name, value in request.options.items() if name != "model" or not place}

    def _moves_on(self, place: int, error: ModelError) -> bool:
        if place + 1 == len(self.models) or not self._when(error):
            return False
        log.warning("Falling back from %r to %r: %s", self.models[place], self.models[place + 1], error)
        return True
