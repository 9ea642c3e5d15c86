"""The token of `serve`, which stays the same across restarts, so that an open tab keeps working.

It is derived from a secret that only the user can read, and from the working folder and the port. A token that leaks
therefore opens that one server, and deleting the secret's file revokes every token.
"""

import base64
import hmac
import logging
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs

log = logging.getLogger("stepgraph.server")
SECRET_BYTES = 32


def lasting_token(port: int) -> str | None:
    """The token for this folder and port, or None if there is nowhere to keep the secret."""
    path = platformdirs.user_state_path("stepgraph") / "server-secret"
    try:
        secret = _read_or_create(path)
    except OSError as error:
        log.warning("Cannot use %s: %s. The token will change when the server restarts.", path, error.strerror)
        return None
    digest = hmac.digest(secret, os.fsencode(f"{port} {Path.cwd()}"), "sha256")
    return base64.urlsafe_b64encode(digest[:24]).decode()


def _read_or_create(path: Path) -> bytes:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        # The file appears whole, and of two servers that start together, the first one's stays.
        with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as draft, suppress(FileExistsError):
            draft.write(secrets.token_bytes(SECRET_BYTES))
            os.link(draft.name, path)
    secret = path.read_bytes()
    if len(secret) < SECRET_BYTES:
        raise OSError(0, "it is damaged, so delete it")
    return secret
