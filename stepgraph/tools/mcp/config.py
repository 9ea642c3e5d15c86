"""Reading `mcpServers` files and their entries, as desktop assistants and editors write them."""

import json
import os
import re
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from pathlib import Path

from stepgraph.errors import ToolError, did_you_mean
from stepgraph.tools.json_types import Json, JsonObject
from stepgraph.tools.mcp.servers import HttpServer, Server, StdioServer

MAX_FILE_BYTES = 20_000_000

# Each client has its own word for some keys.
_URL_KEYS = ("url", "serverUrl", "httpUrl", "baseUrl")
_TYPE_KEYS = ("type", "transport", "transportType")
_INCLUDED_KEYS = ("includeTools", "enabledTools")
_EXCLUDED_KEYS = ("excludeTools", "disabledTools")
_KEYS = {"command", "args", "env", "envFile", "cwd", "headers", "disabled", "enabled"}
_KEYS |= {*_URL_KEYS, *_TYPE_KEYS, *_INCLUDED_KEYS, *_EXCLUDED_KEYS}
_TRANSPORTS = {"stdio": "stdio", "sse": "sse", "http": "auto", "streamablehttp": "auto"}
_PLACEHOLDER = re.compile(r"\$\{(?P<scope>env:|input:)?(?P<name>[A-Za-z_][\w-]*)(?::-(?P<default>[^}]*))?\}")


def read_config(path: str | os.PathLike[str], chosen: Collection[str] | None) -> list[Server]:
    """The servers of a file: those that are chosen, or else all that are not switched off."""
    file = Path(path).expanduser().absolute()
    entries = _entries(_parse(file), file)
    for name in chosen or ():
        if name not in entries:
            raise ToolError(f"{file} has no server named {name!r}.{did_you_mean(name, entries)}")
    if chosen is None:
        chosen = [name for name, entry in entries.items() if not _is_switched_off(entry)]
    return [read_entry(entry, name, file.parent) for name, entry in entries.items() if name in chosen]


def read_entry(entry: Json, name: str = "", folder: Path = Path()) -> Server:
    """The server that one entry describes. Its relative `cwd` and `envFile` start at `folder`."""
    return _EntryReader(entry, name, folder).server()


def _parse(file: Path) -> Json:
    import jsonc  # type: ignore[import-untyped]

    try:
        with file.open("rb") as opened:
            data = opened.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {MAX_FILE_BYTES:,} bytes")
        text = data.decode(json.detect_encoding(data))
        # Editors allow comments and trailing commas in these files.
        return jsonc.loads(text, object_pairs_hook=_without_duplicates)
    except OSError as error:
        raise ToolError(f"Cannot read the MCP servers in {file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ToolError(f"Cannot read the MCP servers in {file}: it is not Unicode text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise ToolError(f"Cannot read the MCP servers in {file} as JSON: {error}.") from None


def _without_duplicates(pairs: list[tuple[str, Json]]) -> JsonObject:
    """A second server of the same name would silently replace the first."""
    members: JsonObject = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"the key {key!r} is given twice")
        members[key] = value
    return members


def _entries(document: Json, file: Path) -> JsonObject:
    if isinstance(document, dict):
        for holder in (document, document.get("mcp")):
            for key in ("mcpServers", "servers"):
                if isinstance(holder, dict) and isinstance(holder.get(key), dict):
                    return dict(holder[key])
    raise ToolError(f'{file} lists no MCP servers. It should look like {{"mcpServers": {{"name": {{...}}}}}}.')


def _is_switched_off(entry: Json) -> bool:
    if not isinstance(entry, Mapping):
        return False
    return str(entry.get("disabled")).lower() == "true" or str(entry.get("enabled")).lower() == "false"


class _EntryReader:
    """Reads one entry. Keys that only other clients use, such as `autoApprove` or `timeout`, are passed over."""

    def __init__(self, entry: Json, name: str, folder: Path) -> None:
        self.name = name
        self.folder = folder
        if not isinstance(entry, Mapping):
            raise self.fault(f"must be an object with a command or a url; got a {type(entry).__name__}")
        if "mcpServers" in entry:
            raise self.fault("is a whole mcpServers file. Give one of its entries, or use MCPTools.from_config(path)")
        for key in entry.keys() - _KEYS:
            if close := get_close_matches(str(key).lower(), _KEYS, n=1, cutoff=0.85):
                raise self.fault(f"has the unknown key {key!r}. Write {close[0]!r}")
        self.entry = {key: value for key, value in entry.items() if value is not None and value != ""}

    def fault(self, problem: str) -> ToolError:
        return ToolError(f"The entry of the {Server(name=self.name).label} {problem}.")

    def server(self) -> Server:
        url_key = self.key_among(_URL_KEYS)
        if bool(url_key) == ("command" in self.entry):
            raise self.fault("must have either a command or a url")
        transport = self.transport()
        if transport and (transport == "stdio") == bool(url_key):
            raise self.fault(f"has a {url_key or 'command'}, which does not go with its type")
        included = self.tool_names(_INCLUDED_KEYS)
        excluded = self.tool_names(_EXCLUDED_KEYS) or frozenset()
        if url_key:
            return HttpServer(
                name=self.name,
                included=included,
                excluded=excluded,
                url=self.text(url_key, self.entry[url_key]).strip(),
                transport="sse" if transport == "sse" else "auto",
                headers={name: value.strip() for name, value in self.table("headers").items()},
            )
        program = os.path.expanduser(self.text("command", self.entry["command"]).strip())
        return StdioServer(
            name=self.name,
            included=included,
            excluded=excluded,
            command=(program, *self.texts("args")),
            env=self.env_file() | self.table("env"),
            cwd=self.path("cwd"),
        )

    def key_among(self, keys: tuple[str, ...]) -> str | None:
        return next((key for key in keys if key in self.entry), None)

    def transport(self) -> str | None:
        key = self.key_among(_TYPE_KEYS)
        if key is None:
            return None
        word = re.sub(r"[-_ ]", "", str(self.entry[key])).lower()
        if word not in _TRANSPORTS:
            raise self.fault(f"has the {key} {self.entry[key]!r}. Write 'stdio', 'http' or 'sse'")
        return _TRANSPORTS[word]

    def tool_names(self, keys: tuple[str, ...]) -> frozenset[str] | None:
        key = self.key_among(keys)
        return None if key is None else frozenset(self.texts(key))

    def text(self, key: str, value: Json) -> str:
        if isinstance(value, bool | int | float):
            return json.dumps(value)
        if not isinstance(value, str | os.PathLike):
            raise self.fault(f"needs text in {key}; got a {type(value).__name__}")
        return _PLACEHOLDER.sub(self.substitute, os.fspath(value))

    def texts(self, key: str) -> list[str]:
        values = self.entry.get(key, [])
        if not isinstance(values, list | tuple):
            raise self.fault(f"needs a list in {key}; got a {type(values).__name__}")
        return [self.text(key, value) for value in values]

    def table(self, key: str) -> dict[str, str]:
        values = self.entry.get(key) or {}
        if not isinstance(values, Mapping):
            raise self.fault(f"needs an object in {key}; got a {type(values).__name__}")
        return {name: self.text(f"{key}.{name}", value) for name, value in values.items() if value is not None}

    def path(self, key: str) -> Path | None:
        if key not in self.entry:
            return None
        return self.folder / Path(self.text(key, self.entry[key])).expanduser()

    def env_file(self) -> dict[str, str]:
        file = self.path("envFile")
        if file is None:
            return {}
        from dotenv import dotenv_values

        if not file.is_file():
            raise self.fault(f"names the envFile {file}, which does not exist")
        values = dotenv_values(file, encoding="utf-8-sig")
        return {name: value for name, value in values.items() if value is not None}

    def substitute(self, placeholder: re.Match[str]) -> str:
        name = placeholder["name"]
        if placeholder["scope"] == "input:":
            raise self.fault(f"uses {placeholder[0]}, which only an editor can ask for. Use a variable: ${{NAME}}")
        if name == "userHome":
            return str(Path.home())
        if name == "workspaceFolder":
            # Editors keep the file in a hidden folder of the workspace, such as .vscode.
            folder = self.folder.absolute()
            return str(folder.parent if folder.name.startswith(".") else folder)
        if placeholder["default"] is not None:
            return os.environ.get(name) or placeholder["default"]
        if name not in os.environ:
            raise self.fault(f"uses the environment variable {name}, which is not set")
        return os.environ[name]
