"""Sending a refused request again without the part that the server objects to.

Only the server knows whether its model reads images, whether it can enforce a schema, and whether a signature still
holds. A history keeps such things for good, so without a correction every later request of the thread would fail too.
Each correction is tried once in a call, and only before any output.
"""

import re
from dataclasses import replace

from stepgraph.errors import ModelError
from stepgraph.models.attempts import log
from stepgraph.models.chat import Request
from stepgraph.models.failures import is_overflow
from stepgraph.models.messages import AssistantMessage, Message, UserMessage
from stepgraph.models.wire.attachments import without_files
from stepgraph.models.wire.conversation import ORIGIN
from stepgraph.models.wire.encoding import dumps
from stepgraph.models.wire.format import Post, WireFormat

_ABOUT_SCHEMA = re.compile(r"response.format|json.schema|output.(config|format)|text\.format|schema|grammar", re.I)
_ABOUT_FILES = re.compile(r"image|\bfile|pdf|document|vision|multi.?modal|media|audio|url error|be a string", re.I)
_ABOUT_OPAQUE = re.compile(r"signature|encrypted.content|redacted_thinking|server_tool_use|srvtoolu_|\b(rs|fc|msg)_\w")


class Corrections:
    """The posts of one attempt: the first, and a corrected one after each refusal that has a correction.

    Args:
        wire: What encodes the posts.
        request: The request as it was made.
        refused_schemas: The output schemas that this server has refused, each with its model. It is added to.
    """

    def __init__(self, wire: WireFormat, request: Request, refused_schemas: set[tuple[str, bytes]]) -> None:
        self._wire = wire
        self._request = request
        self._refused_schemas = refused_schemas
        self._has_asked_wire = False

    def first_post(self) -> Post:
        """Encode the request, without a schema that the server is known to refuse."""
        if self._refused_schemas and self._schema_key() in self._refused_schemas:
            self._drop_schema()
        return self._wire.post(self._request)

    def post_after(self, post: Post, error: ModelError, *, has_output: bool) -> Post:
        """Return a corrected post. Raises `error` if there is none."""
        if has_output or not self._correct(post, error):
            raise error
        log.warning("Sending a corrected request, after this refusal: %s", error)
        return self._wire.post(self._request)

    def _correct(self, post: Post, error: ModelError) -> bool:
        if not self._has_asked_wire and self._wire.learn_from(self._request, post, error):
            self._has_asked_wire = True
            return True
        if error.status not in (400, 404, 415, 422, 500) or is_overflow(error):
            return False
        complaint = f"{error.code} {str(error).partition('): ')[2]}"  # That leaves out the model's name and the host.
        corrections = (
            (_ABOUT_SCHEMA, self._give_up_schema),
            (_ABOUT_OPAQUE, self._give_up_opaque_fields),
            (_ABOUT_FILES, self._give_up_older_files),
        )
        return any(about.search(complaint) and correct() for about, correct in corrections)

    def _give_up_schema(self) -> bool:
        if "output_schema" not in self._request.options:
            return False
        self._refused_schemas.add(self._schema_key())
        self._drop_schema()
        return True

    def _give_up_opaque_fields(self) -> bool:
        return self._use([*map(_without_opaque_fields, self._request.messages)])

    def _give_up_older_files(self) -> bool:
        """Put notes in place of files, but never of those that the user has just sent: for them the error stands."""
        messages = self._request.messages
        if messages and isinstance(messages[-1], UserMessage):
            return self._use([*map(without_files, messages[:-1]), messages[-1]])
        return self._use([*map(without_files, messages)])

    def _schema_key(self) -> tuple[str, bytes]:
        return self._request.model, dumps(self._request.options.get("output_schema"))

    def _drop_schema(self) -> None:
        options = {name: value for name, value in self._request.options.items() if name != "output_schema"}
        self._request = replace(self._request, options=options)

    def _use(self, messages: list[Message]) -> bool:
        """Go on with these messages, and return whether they differ from those that were refused."""
        differs = messages != list(self._request.messages)
        self._request = replace(self._request, messages=messages)
        return differs


def _without_opaque_fields(message: Message) -> Message:
    if not isinstance(message, AssistantMessage) or not message.extra:
        return message
    return replace(message, extra={ORIGIN: "refused"})
