"""Reading a postgresql:// URL. No error here quotes it, since a mistyped one may have its password anywhere."""

import re
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict

from stepgraph.errors import StoreError

OUR_OPTION = re.compile(r"(?<=[?&])(schema|lease_seconds|retry_seconds)=([^&@]*)(?:&|$)")

# Without these, a database that vanishes from the network holds a call for as long as the kernel cares to wait.
DEFAULTS = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 3,
    "keepalives_count": 3,
    "tcp_user_timeout": 20_000,
    "fallback_application_name": "stepgraph",
    "client_encoding": "UTF8",
}


class Address(NamedTuple):
    """`parameters` are libpq's, password included. `options` are those of the store itself."""

    parameters: dict[str, Any]
    options: dict[str, str]

    def __repr__(self) -> str:
        host, port, name = (self.parameters.get(part, "") for part in ("host", "port", "dbname"))
        return f"postgresql://{host}{port and ':'}{port}/{name}"


def parse(url: str) -> Address:
    options = {name: unquote(value) for name, value in OUR_OPTION.findall(url)}
    with suppress(psycopg.Error, ValueError):
        given = conninfo_to_dict(OUR_OPTION.sub("", url))
        # An unescaped @ or / in a password moves the rest of it into the host, the port or the database's name.
        if "@" not in f"{given.get('host')}{given.get('dbname')}" and re.fullmatch(
            r"[\d,]*", str(given.get("port", ""))
        ):
            return Address(DEFAULTS | given, options)
    raise StoreError(
        "The PostgreSQL URL cannot be read. Write postgresql://user:password@host:port/database?option=value, "
        "with any @, / or % in the password as %40, %2F or %25."
    )
