"""`Image` and `File`: what a user or a tool sends to a model besides text.

A file is read when the object is made, so a thread does not depend on the disk afterwards. A web address stays an
address, which the provider fetches; stepgraph never does.
"""

import binascii
import os
import re
import stat
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple, Self
from urllib.parse import unquote, unquote_to_bytes, urlsplit

from stepgraph.data.kinds import Immutable
from stepgraph.keywords import suggests_keywords

Source = bytes | bytearray | memoryview | str | os.PathLike[str]

MAX_FILE_BYTES = 64 * 2**20
UNKNOWN_TYPE = "application/octet-stream"

_URL = re.compile(r"(https?|oss|gs|s3)://|data:", re.IGNORECASE)
_MEDIA_TYPE = re.compile(r"[a-z0-9][\w.+-]*/[a-z0-9][\w.+-]*", re.ASCII)
_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
    "audio/wav": re.compile(rb"RIFF....WAVE", re.DOTALL),
    "application/pdf": re.compile(rb"%PDF-"),
}
# The standard library's table lacks these on some versions of Python, and Windows maps some of them differently.
_SUFFIXES = {".webp": "image/webp", ".md": "text/markdown", ".csv": "text/csv", ".yaml": "application/yaml"}


@dataclass(frozen=True, init=False, repr=False)
class File(Immutable):
    """A document for a model, such as a PDF or a text file.

    Args:
        source: The file's bytes, its path, or its URL. A `data:` URL is decoded into bytes.
        media_type: Its MIME type. By default it is read from the first bytes, or else from the name.
        name: The name that the model is shown. By default it is the last part of the path or the URL.

    Attributes:
        data: The content, or `None` if the file is given by its URL.
        url: The address from which the provider fetches it, or `None` if it has `data`.
        media_type: Its MIME type, or "application/octet-stream" if that is unknown.
        name: Its name, which may be empty.

    Raises:
        OSError: The path cannot be read.
        ValueError: The file is empty or larger than 64 MB, or the `data:` URL or `media_type` is malformed.
        TypeError: `source` is no bytes, path or URL.
    """

    data: bytes | None = None
    url: str | None = None
    media_type: str = UNKNOWN_TYPE
    name: str = ""

    @suggests_keywords
    def __init__(self, source: Source, media_type: str | None = None, *, name: str = "") -> None:
        if not isinstance(source, bytes | bytearray | memoryview | str | os.PathLike):
            raise TypeError(f"{type(self).__name__} takes bytes, a path or a URL; got {type(source).__name__}.")
        found = _load(source)
        fields = self.__dict__
        if found.data is None:
            fields["url"] = source
        else:
            _check_size(len(found.data))
            fields["data"] = found.data
        if name or found.name:
            fields["name"] = name or found.name
        found_type = media_type or _type_of_bytes(self.data) or found.media_type or _type_of_name(self.name)
        fields["media_type"] = self._checked_type(found_type)

    @classmethod
    @suggests_keywords
    def from_url(cls, url: str, media_type: str | None = None, *, name: str = "") -> Self:
        """Make one from a web address or a `data:` URL, and never from a path. Use it for text from other people.

        Args:
            url: An http, https or `data:` URL.
            media_type: Its MIME type, if the URL does not tell.
            name: The name that the model is shown.

        Raises:
            ValueError: `url` is no such URL.
        """
        if not _URL.match(url):
            raise ValueError(f"{url[:80]!r} is not an http, https or data: URL.")
        return cls(url, media_type, name=name)

    @property
    def is_image(self) -> bool:
        """Whether its media type is that of an image. A `File` of a PNG is sent as an image too."""
        return self.media_type.startswith("image/")

    def filename(self) -> str:
        """Return its name, or one that is made up from its media type, for providers that demand one."""
        import mimetypes

        return self.name or f"file{mimetypes.guess_extension(self.media_type) or ''}"

    def as_base64(self) -> str:
        """Return the content in base64, or an empty string if the file is given by its URL."""
        return binascii.b2a_base64(self.data or b"", newline=False).decode()

    def as_url(self) -> str:
        """Return its web address, or else its content as a `data:` URL."""
        return self.url or f"data:{self.media_type};base64,{self.as_base64()}"

    def __repr__(self) -> str:
        where = repr(self.url) if self.data is None else f"<{len(self.data):,} bytes>"
        named = f", name={self.name!r}" if self.name else ""
        return f"{type(self).__name__}({where}, media_type={self.media_type!r}{named})"

    def _checked_type(self, media_type: str | None) -> str:
        plain = (media_type or UNKNOWN_TYPE).partition(";")[0].strip().lower()
        if not _MEDIA_TYPE.fullmatch(plain):
            raise ValueError(f"media_type must be a MIME type such as 'application/pdf'; got {media_type!r}.")
        return {"image/jpg": "image/jpeg"}.get(plain, plain)


class Image(File):
    """A picture for a model. It takes the same arguments as `File`, and has the same attributes.

    Raises:
        ValueError: The bytes are no PNG, JPEG, GIF or WebP, and neither the name nor `media_type` says what they are.
    """

    @property
    def is_image(self) -> bool:
        """Always true."""
        return True

    def _checked_type(self, media_type: str | None) -> str:
        checked = super()._checked_type(media_type)
        if checked.startswith("image/"):
            return checked
        if self.url:
            return UNKNOWN_TYPE  # The provider learns the type when it fetches the image.
        if checked == UNKNOWN_TYPE:
            raise ValueError("These bytes are no PNG, JPEG, GIF or WebP image. Pass media_type=, or use File.")
        raise ValueError(f"An Image needs a media type that starts with 'image/'; got {checked!r}. Use File for it.")


class _Loaded(NamedTuple):
    data: bytes | None
    media_type: str | None = None
    name: str = ""


def _load(source: Source) -> _Loaded:
    if isinstance(source, bytes | bytearray | memoryview):
        return _Loaded(bytes(source))
    if not (isinstance(source, str) and _URL.match(source)):
        return _Loaded(_read(source), name=PurePath(source).name)
    if source[:5].lower() == "data:":
        return _Loaded(*_decode_data_url(source))
    return _Loaded(None, name=unquote(urlsplit(source).path.rpartition("/")[2]))


def _check_size(size: int) -> None:
    if size == 0:
        raise ValueError("The file is empty, and no model takes an empty file.")
    if size > MAX_FILE_BYTES:
        raise ValueError(f"The file has {size:,} bytes, over the limit of {MAX_FILE_BYTES >> 20} MB. Pass its URL.")


def _read(path: str | os.PathLike[str]) -> bytes:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise ValueError(f"{os.fspath(path)!r} is not a regular file. Pass the path of a file, or its bytes.")
    _check_size(status.st_size)
    with open(path, "rb") as file:
        return file.read()


def _decode_data_url(url: str) -> tuple[bytes, str | None]:
    header, comma, payload = url[5:].partition(",")
    if not comma:
        raise ValueError("A data: URL looks like data:image/png;base64,... and this one has no comma.")
    media_type = header.partition(";")[0] or None
    if not header.lower().endswith(";base64"):
        return unquote_to_bytes(payload), media_type
    payload = "".join(unquote(payload).split()).rstrip("=").replace("-", "+").replace("_", "/")
    try:
        return binascii.a2b_base64(payload + "=" * (-len(payload) % 4), strict_mode=True), media_type
    except ValueError as error:
        raise ValueError(f"The data: URL does not hold valid base64 ({error}).") from None


def _type_of_bytes(data: bytes | None) -> str | None:
    return next((kind for kind, signature in _SIGNATURES.items() if signature.match(data or b"")), None)


def _type_of_name(name: str) -> str | None:
    if not name:
        return None
    import mimetypes

    suffix = PurePath(name).suffix.lower()
    return _SUFFIXES.get(suffix) or mimetypes.guess_type(f"file{suffix}")[0]
