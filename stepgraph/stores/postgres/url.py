"""Reading a postgresql:// URL. No error here quotes it, since a mistyped one may have its password anywhere."""

import os
import re
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from stepgraph.errors import StoreError
from stepgraph.stores.postgres.statements import OwnConnection

OUR_OPTION = re.compile(r"(?<=[?&])(schema|lease_seconds|retry_seconds)=([^&@]*)(?:&|$)")

# Without these, a database that vanishes from the network holds a call for as long as the kernel cares to wait.
DEFAULTS: dict[str, str | int | None] = {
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

    parameters: dict[str, str | int | None]
    options: dict[str, str]

    def __repr__(self) -> str:
        host, port, name = (self.parameters.get(part, "") for part in ("host", "port", "dbname"))
        return f"postgresql://{host}{port and ':'}{port}/{name}"

    def connect(self) -> OwnConnection:
        """Open a connection."""
        return OwnConnection.connect(make_conninfo("", **self.parameters), autocommit=True)


def _defaults_for(given: dict[str, str | int | None]) -> dict[str, str | int | None]:
    """Of several hosts, libpq takes the first that answers, even a standby. One host may be a standby, for reading."""
    hosts = given.get("host") or given.get("hostaddr") or os.environ.get("PGHOST", "")
    if "," in str(hosts) and "PGTARGETSESSIONATTRS" not in os.environ:
        return DEFAULTS | {"target_session_attrs": "read-write"}
    return DEFAULTS


def parse(url: str) -> Address:
    """Split a URL into libpq's parameters and the store's own options."""
    options = {name: unquote(value) for name, value in OUR_OPTION.findall(url)}
    with suppress(psycopg.Error, ValueError):
        given = conninfo_to_dict(OUR_OPTION.sub("", url))
        # An unescaped @ or / in a password moves the rest of it into the host, the port or the database's name.
        has_plain_names = "@" not in f"{given.get('host')}{given.get('dbname')}"
        if has_plain_names and re.fullmatch(r"[\d,]*", str(given.get("port", ""))):
            return Address(_defaults_for(given) | given, options)
    raise StoreError(
        "The PostgreSQL URL cannot be read. Write postgresql://user:password@host:port/database?option=value, "
        "with any @, / or % in the password as %40, %2F or %25."
    )
