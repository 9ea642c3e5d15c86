"""`WireFormat`: all that `HTTPModel` needs to know about one provider's protocol."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from stepgraph.errors import ModelError
from stepgraph.models.chat import Request
from stepgraph.models.messages import Json
from stepgraph.models.streams import Delta


class ReplyParser(ABC):
    """Builds one reply from the JSON of a response. Errors in the usual shapes never reach it."""

    @abstractmethod
    def add_event(self, event: dict[str, Json]) -> Delta | None:
        """Take in one event of a stream, and return the text and reasoning that it adds."""

    @abstractmethod
    def add_document(self, document: dict[str, Json]) -> None:
        """Take in a whole response that was not streamed."""

    def has_ended(self) -> bool:
        """Whether the stream's last event has come, so that a connection that breaks now has lost nothing."""
        return False

    @abstractmethod
    def finish(self) -> "Delta | Post":
        """Return the last delta, which holds the message, or the next post if the provider wants to go on.

        Raises:
            ModelError: The reply did not come to a proper end.
        """


@dataclass(slots=True)
class Post:
    """One encoded request.

    Attributes:
        path: What follows the base URL.
        body: The JSON to send.
        parser: What reads the response.
        headers: Headers that this request needs besides the server's own.
    """

    path: str
    body: bytes
    parser: ReplyParser
    headers: Mapping[str, str] = field(default_factory=dict)


class WireFormat(ABC):
    """A provider's protocol, without I/O.

    Attributes:
        provider: The provider's name in traces and price tables.
        supported_options: The call options that `post` understands.
        has_structured_output: Whether `post` understands the option `output_schema`.
    """

    provider: str
    supported_options: Collection[str]
    has_structured_output = False

    @abstractmethod
    def post(self, request: Request) -> Post:
        """Encode a request. Raises ModelError for one that the provider is known to refuse."""

    def check_options(self, options: Mapping[str, Json]) -> None:  # noqa: B027
        """Raise ModelError for a value that the provider cannot take."""

    def learn_from(self, request: Request, post: Post, error: ModelError) -> bool:
        """Note that a post failed, and return whether a better one can now be made, to be sent at once."""
        return False


def cut_short(code: str = "incomplete_stream") -> ModelError:
    """Make the error for a response that stopped before the model had finished."""
    return ModelError("The response ended before the reply did.", code=code, retryable=True)


def no_reply(document: object) -> ModelError:
    """Make the error for a response that is neither a reply nor an error."""
    return ModelError(f"The response holds no reply: {document}", code="bad_response", retryable=True)
