"""`LangChainChat`: a LangChain chat model as one of ours."""

from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator, Sequence
from contextlib import aclosing, closing, contextmanager
from dataclasses import replace
from typing import TypeAlias, cast

from langchain_core import exceptions as lc_errors
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.runnables import Runnable, RunnableBinding

from stepgraph.data.copying import thaw
from stepgraph.errors import ModelError
from stepgraph.models.chat import ChatModel, Delta, Request, ToolSpec
from stepgraph.models.convert import tool_dict
from stepgraph.models.langchain import EXTRA_KEY, read_reply, reasoning_of, to_langchain
from stepgraph.models.messages import AssistantMessage, Json, Message
from stepgraph.models.options import bad_option
from stepgraph.models.prices import Prices
from stepgraph.models.wire.conversation import Rules, valid_conversation
from stepgraph.redaction import describe_error

LangChainModel: TypeAlias = Runnable[LanguageModelInput, AIMessage]

SETTINGS = ("model", "temperature", "top_p", "max_tokens")
CLIENT = "langchain_client"
"""The key in a reply's `extra` that names the class of the LangChain model that made it."""
RULES = Rules(EXTRA_KEY, takes_file=lambda file: True, file_advice="")
"""The provider is unknown, so the conversation keeps to what all of them take. LangChain judges the files."""


class LangChainChat(ChatModel):
    """Any LangChain chat model as a `ChatModel`: Gemini, Bedrock, Mistral and the rest.

    It streams when someone listens. Usage, reasoning and the provider's own fields are kept with each reply, and those
    fields are sent back on later calls. A failure is a `ModelError`, with the original error as its cause.

    Args:
        model: The LangChain model, configured as you would for LangChain. `bind` and `with_config` are honoured.
        max_retries: How often to try again after a transient failure. LangChain models retry by themselves, hence 0.
        prices: What it costs, if the price tables do not know it.
        context_window: The most tokens that it reads. By default that comes from the model's profile.
        **defaults: Options for every call: `temperature`, `top_p`, `max_tokens`, `stop`, `tool_choice` and
            `parallel_tool_calls`. `extra` holds any other keywords for the LangChain model's `invoke`.

    Raises:
        ModelError: `model` is no LangChain chat model, or an option is unknown.
    """

    supported_options = ("temperature", "top_p", "max_tokens", "stop", "extra")

    def __init__(
        self,
        model: LangChainModel,
        *,
        max_retries: int = 0,
        prices: Prices | None = None,
        context_window: int | None = None,
        **defaults: Json,
    ) -> None:
        if not (isinstance(model, Runnable) and hasattr(model, "bind_tools")):
            given = type(model).__name__
            raise bad_option(f"LangChainChat takes a LangChain chat model, such as init_chat_model(...); got {given}.")
        # Binding tools would drop what was bound before, so that is kept here and given with each call.
        self._keywords: dict[str, Json] = {}
        self._config = None
        if isinstance(model, RunnableBinding):
            self._keywords, self._config, model = dict(model.kwargs), model.config, model.bound
        self._model = cast(BaseChatModel, model)
        if isinstance(model, BaseChatModel):
            self._model = _counting_streamed_tokens(model)
            context_window = context_window or (model.profile or {}).get("max_input_tokens")
        name = _name_of(model)
        super().__init__(name, max_retries=max_retries, prices=prices, context_window=context_window, **defaults)

    def reply(self, request: Request) -> Iterator[Delta]:
        """Answer one request through the model's `invoke`, or its `stream` if someone listens."""
        with _as_model_error(self.name):
            model, messages, keywords = self._prepare(request)
            if not request.stream:
                yield self._last_delta([model.invoke(messages, self._config, **keywords)], request)
                return
            chunks = []
            stream = cast(Generator[AIMessage, None, None], model.stream(messages, self._config, **keywords))
            with closing(stream):
                for chunk in stream:
                    chunks.append(chunk)
                    yield Delta(str(chunk.text), reasoning_of(chunk))
            yield self._last_delta(chunks, request)

    async def areply(self, request: Request) -> AsyncIterator[Delta]:
        """`reply` through the model's `ainvoke` or `astream`."""
        with _as_model_error(self.name):
            model, messages, keywords = self._prepare(request)
            if not request.stream:
                yield self._last_delta([await model.ainvoke(messages, self._config, **keywords)], request)
                return
            chunks = []
            stream = cast(AsyncGenerator[AIMessage, None], model.astream(messages, self._config, **keywords))
            async with aclosing(stream):
                async for chunk in stream:
                    chunks.append(chunk)
                    yield Delta(str(chunk.text), reasoning_of(chunk))
            yield self._last_delta(chunks, request)

    def _prepare(self, request: Request) -> tuple[LangChainModel, list[BaseMessage], dict[str, Json]]:
        """The model with its options and tools, the messages, and the keywords of the call."""
        model, keywords = self._with_options(request)
        tools = [*keywords.pop("tools", ()), *map(_tool_definition, request.tools)]
        choices = {name: keywords.pop(name) for name in ("tool_choice", "parallel_tool_calls") if name in keywords}
        messages = to_langchain(valid_conversation(list(map(self._without_foreign_fields, request.messages)), RULES))
        # Some providers have no way to say "none", but a model that is offered no tools calls none.
        if not tools or choices.get("tool_choice") == "none":
            return model, messages, keywords
        if choice := request.options.get("tool_choice"):
            # "any" is LangChain's word for "required", with every provider.
            choices["tool_choice"] = "any" if choice == "required" else RULES.alias(choice)
        return model.bind_tools(tools, **choices), messages, keywords

    def _with_options(self, request: Request) -> tuple[BaseChatModel, dict[str, Json]]:
        options = thaw(dict(request.options))
        extra = options.pop("extra", {})
        if isinstance(options.get("stop"), str):
            options["stop"] = [options["stop"]]
        if request.model != self.name:
            options["model"] = request.model
        bound_before = {name: value for name, value in self._keywords.items() if name not in options}
        model, other_options = _with_settings(self._model, options)
        return model, bound_before | other_options | extra

    def _without_foreign_fields(self, message: Message) -> Message:
        """An imported reply names no client, and goes to whichever is given it, as it did in LangGraph."""
        client = type(self._model).__name__
        if isinstance(message, AssistantMessage) and (message.extra or {}).get(CLIENT, client) != client:
            return replace(message, extra=None, reasoning="")
        return message

    def _last_delta(self, pieces: Sequence[AIMessage], request: Request) -> Delta:
        """The whole reply. A model that cannot stream gives one whole message in place of chunks."""
        first, *rest = pieces
        reply = read_reply(cast(AIMessageChunk, first) + cast(list[AIMessageChunk], rest) if rest else first)
        own_names = {RULES.alias(tool.name): tool.name for tool in request.tools}
        calls = [replace(call, name=own_names.get(call.name, call.name)) for call in reply.tool_calls]
        extra = reply.extra and {**reply.extra, CLIENT: type(self._model).__name__}
        # A thread takes each message id once, and some servers give every reply the same one.
        return Delta(message=replace(reply, tool_calls=tuple(calls), extra=extra, id=None))


def _with_settings(model: BaseChatModel, options: dict[str, Json]) -> tuple[BaseChatModel, dict[str, Json]]:
    """A copy of the model with the options that it has fields for, and the other options.

    LangChain's standard names hold for a model's fields, as names or aliases, but not for the keywords of a call.
    """
    fields = getattr(type(model), "model_fields", {})
    field_names = {field.alias: name for name, field in fields.items()} | {name: name for name in fields}
    settings = {field_names[name]: options[name] for name in SETTINGS if name in options and name in field_names}
    others = {name: value for name, value in options.items() if field_names.get(name) not in settings}
    return (model.model_copy(update=settings) if settings else model), others


def _counting_streamed_tokens(model: BaseChatModel) -> BaseChatModel:
    """Unless told to, `ChatOpenAI` and its relatives ask for a stream's usage only at OpenAI's own host."""
    if getattr(model, "stream_usage", True) is None:
        return model.model_copy(update={"stream_usage": True})
    return model


def _name_of(model: object) -> str:
    for attribute in ("model_name", "model", "model_id"):
        name = getattr(model, attribute, None)
        if isinstance(name, str):
            return name
    return type(model).__name__


def _tool_definition(tool: ToolSpec) -> dict[str, Json]:
    return tool_dict(RULES.alias(tool.name), tool.description, thaw(dict(tool.parameters)))


@contextmanager
def _as_model_error(name: str) -> Iterator[None]:
    try:
        yield
    except NotImplementedError as error:
        raise ModelError(f"The LangChain model {name} does not support this. Can it call tools?") from error
    except Exception as error:
        status = getattr(error, "status_code", None)
        raise ModelError(
            f"{name} failed. {describe_error(error)}",
            code="context_length_exceeded" if isinstance(error, lc_errors.ContextOverflowError) else None,
            status=status if isinstance(status, int) else None,
            retryable=isinstance(error, lc_errors.ModelError) and error.is_retryable,
        ) from error
