"""`Fallback`: several models as one, each standing in for those before it."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

from stepgraph.errors import ModelError
from stepgraph.keywords import suggests_keywords
from stepgraph.models.attempts import log
from stepgraph.models.chat import ChatModel, Request, ToolSpec
from stepgraph.models.convert import Prompt, as_messages
from stepgraph.models.messages import AssistantMessage, Json
from stepgraph.models.streams import AsyncDeltas, Delta, Deltas


class Fallback(ChatModel):
    """Asks each model in turn, after that model's own retries, until one replies.

    It never moves on once output has reached the caller. Only the last model waits out a throttle; for the others a
    throttle is a failure like any other. Each model keeps its own defaults. A call's options go to all of them,
    except `model`, which goes to the first.

    Args:
        model: The first choice.
        *others: The models to try after it, in order.
        when: Says whether to move on after an error. By default it always does.

    Attributes:
        models: All of them, in order.

    Raises:
        TypeError: One of them is no `ChatModel`.
    """

    @suggests_keywords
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
        self._mark = f"_answered_for_{id(self)}"

    def __repr__(self) -> str:
        return f"Fallback({', '.join(map(repr, self.models))})"

    @cached_property
    def context_window(self) -> int | None:
        """The smallest of the windows that are known."""
        return min(filter(None, (model.context_window for model in self.models)), default=None)

    def answered_by(self, reply: AssistantMessage) -> ChatModel:
        """Return the member that gave `reply`. For a stored reply, that is the one whose name fits best."""
        if (place := reply.__dict__.get(self._mark)) is not None:
            return self.models[int(place)].answered_by(reply)
        named = [model for model in self.models if (reply.model or "").startswith(model.name)]
        return max(named, key=lambda model: len(model.name), default=self.models[0]).answered_by(reply)

    def cost(self, reply: AssistantMessage) -> float | None:
        """Return what a reply cost at the prices of the member that gave it."""
        return self.answered_by(reply).cost(reply)

    def forces_a_call(self) -> bool:
        """Whether any member's default `tool_choice` leaves it no way to answer."""
        return any(model.forces_a_call() for model in self.models)

    def check_options(self, options: Mapping[str, Json]) -> None:
        """Raise ModelError for an option that any member cannot take."""
        for model in self.models:
            model.check_options(options)

    def build_request(
        self, prompt: Prompt, tools: Sequence[ToolSpec], options: Mapping[str, Json], *, stream: bool
    ) -> Request:
        """Check the options, and leave them unmerged for each member to merge with its own defaults."""
        self.check_options(options)
        return Request(self.name, as_messages(prompt), tools, options, stream)

    def reply(self, request: Request) -> Deltas:
        """Yield the reply of the first member that gives one."""
        for place, model in enumerate(self.models):
            options, delta = self._options(request, place), None
            try:
                if not request.stream:
                    yield self._marked(Delta(message=model.call(request.messages, request.tools, **options)), place)
                    return
                with model.stream(request.messages, request.tools, **options) as stream:
                    for delta in stream:
                        yield self._marked(delta, place)
                return
            except ModelError as error:
                if delta or not self._moves_on(place, error):
                    raise

    async def areply(self, request: Request) -> AsyncDeltas:
        """Do as `reply` does, without blocking."""
        for place, model in enumerate(self.models):
            options, delta = self._options(request, place), None
            try:
                if not request.stream:
                    message = await model.acall(request.messages, request.tools, **options)
                    yield self._marked(Delta(message=message), place)
                    return
                async with model.astream(request.messages, request.tools, **options) as stream:
                    async for delta in stream:
                        yield self._marked(delta, place)
                return
            except ModelError as error:
                if delta or not self._moves_on(place, error):
                    raise

    def _marked(self, delta: Delta, place: int) -> Delta:
        """Note on a reply which member gave it, since two members may have one name. The note is never stored."""
        if delta.message is None:
            return delta
        message = delta.message.labelled(model=delta.message.model or self.models[place].name)
        message.__dict__[self._mark] = place
        return Delta(message=message)

    def _options(self, request: Request, place: int) -> dict[str, Json]:
        options = {name: value for name, value in request.options.items() if name != "model" or not place}
        if place + 1 < len(self.models):
            options.setdefault("throttle_timeout", 0)
        return options

    def _moves_on(self, place: int, error: ModelError) -> bool:
        if place + 1 == len(self.models) or not self._when(error):
            return False
        log.warning("Falling back from %r to %r: %s", self.models[place], self.models[place + 1], error)
        return True
