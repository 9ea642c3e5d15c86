"""The JSON objects in a response body, whether it is one document or server-sent events.

The content type is not consulted, because providers mislabel error bodies. A `data:` line that holds complete JSON
counts at once, because some gateways leave out the blank line that should end an event.
"""

from collections.abc import Iterator

import orjson

from stepgraph.errors import ModelError
from stepgraph.models.messages import Json

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


class Frames:
    """Splits a body into frames as it arrives.

    Attributes:
        streamed: Whether the body is an event stream.
        done: Whether the stream's end marker has come.
        event: The name of the event whose frame was given last.
        status: The HTTP status that DashScope stated for that frame.
    """

    def __init__(self) -> None:
        self.streamed = False
        self.done = False
        self.event = b""
        self.status: int | None = None
        self._unended: list[bytes] = []
        self._data = b""
        self._document: list[bytes] = []

    def feed(self, chunk: bytes) -> Iterator[Json]:
        """Give the frames that `chunk` completes."""
        self._unended.append(chunk)
        if b"\n" not in chunk and b"\r" not in chunk:
            return
        text = b"".join(self._unended)
        # Unlike str's, this splits only at CR and LF. A CR at the end may be half of a CRLF, so its line waits.
        lines = text.removeprefix(_BYTE_ORDER_MARK).splitlines(keepends=True)
        self._unended = [] if text.endswith(b"\n") else [lines.pop()]
        for line in lines:
            if line.startswith(b"data:"):
                self.streamed = True
                data = self._data + line[5:]
                try:
                    frame = orjson.loads(data)
                except orjson.JSONDecodeError:
                    self.done = self.done or data.strip() == b"[DONE]"
                    self._data = b"" if self.done else data
                    continue
                self._data = b""
                yield frame
            else:
                self._take_other_line(line)

    def _take_other_line(self, line: bytes) -> None:
        if line.isspace():
            if self._data.strip():
                raise _unreadable("A frame of the stream is not JSON", self._data)
            self.event = b""
        elif line.startswith(b"event:"):
            self.event = line[6:].strip()
        elif line.startswith(b":HTTP_STATUS/") and line[13:16].isdigit():
            self.status = int(line[13:16])
        elif not self.streamed and not line.startswith((b":", b"id:")):
            self._document.append(line)

    def end(self) -> Iterator[Json]:
        """What is left at the end of the body: a last frame without its newline, or the whole document."""
        yield from self.feed(b"\n")
        if self._data.strip():
            raise _unreadable("The stream ended inside a frame", self._data)
        if not self.streamed:
            document = b"".join(self._document)
            try:
                frame = orjson.loads(document)
            except orjson.JSONDecodeError:
                frame = None
            if frame is None:
                raise _unreadable("The response is neither JSON nor an event stream", document)
            yield frame


def _unreadable(problem: str, data: bytes) -> ModelError:
    shown = " ".join(data.decode(errors="replace").split())
    return ModelError(f"{problem}: {shown or '(empty)'}", code="bad_response", retryable=True)
