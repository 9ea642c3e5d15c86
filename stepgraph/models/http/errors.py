"""A failed request as a `ModelError`, and whether it is worth another attempt: by its code, then by its status."""

import re
import time
from collections.abc import Mapping

from stepgraph.errors import ModelError
from stepgraph.models.messages import Json

_PERMANENT = re.compile(
    r"InvalidParameter|Arrearage|DataInspectionFailed|CommodityNotPurchased|BillOverdue|InvalidApiKey|AccessDenied"
    r"|FreeTierOnly|ModelNotFound|creditbalance|billing|insufficientbalance|spendlimit|exceededcurrentquota",
    re.IGNORECASE,
)
_TRANSIENT = re.compile(
    r"Throttling|InternalError|SystemError|ModelServiceFailed|ModelServingError|ModelUnavailable|RequestTimeOut"
    r"|limitrequests|limitburstrate|ratelimit|servererror|overloaded|serviceunavailable|^(api|timeout)error$",
    re.IGNORECASE,
)
_FREE_QUOTA = re.compile(r"\bfree\b|免费", re.IGNORECASE)


def is_retryable(code: str, status: int, message: str = "", *, at_dashscope: bool = False) -> bool:
    """Whether another attempt may succeed where one failed with this code and status."""
    code = code.replace("_", "")
    if _PERMANENT.search(code) or message.startswith("Request too large"):
        return False
    if code in ("insufficientquota", "Throttling.AllocationQuota"):
        # At OpenAI this is an unpaid bill. At DashScope it is a limit on tokens a minute, or the end of a free tier.
        return (at_dashscope or code != "insufficientquota") and not _FREE_QUOTA.search(message)
    return bool(_TRANSIENT.search(code)) or status in (408, 409, 429) or (status >= 500 and status not in (501, 505))


def provider_error(body: Mapping[str, Json], status: int, *, at_dashscope: bool = False) -> ModelError:
    """Make the error that a body or an event describes, flat as at DashScope or nested under `error` as elsewhere."""
    fields = body["error"] if isinstance(body.get("error"), dict) else body
    message = _first_text(fields.get("message"), fields.get("detail"), body.get("error"), body, "no details")
    code = _first_text(fields.get("code"), fields.get("type"))
    if status == 200:
        status = _stated_status(fields)
    # DashScope puts a request id beside its error and OpenAI does not, so this also recognises it behind a gateway.
    at_dashscope = at_dashscope or "request_id" in body
    is_unpaid = fields.get("type") == "insufficient_quota" and not at_dashscope
    retryable = not is_unpaid and is_retryable(code, status, message, at_dashscope=at_dashscope)
    return ModelError(message, code=code or None, status=status, retryable=retryable)


def _first_text(*values: object) -> str:
    return str(next(filter(None, values), ""))


def _stated_status(fields: Mapping[str, Json]) -> int:
    """Return the status that an error under HTTP 200 states for itself, or else 200."""
    for stated in (fields.get("status_code"), fields.get("code")):
        if isinstance(stated, int) and 400 <= stated < 600:
            return stated
    return 200


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the seconds that a response asks us to wait, given as milliseconds, seconds or a date."""
    from email.utils import mktime_tz, parsedate_tz

    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) * unit
    date = parsedate_tz(headers.get("retry-after", ""))
    return max(0, mktime_tz(date) - time.time()) if date else None


def timed_out(error: Exception) -> ModelError:
    """Make the error for a server that took too long to connect or to send."""
    message = f"The server was silent for too long ({type(error).__name__}). Raise timeout= if it is only slow."
    return ModelError(message, code="timeout", retryable=True)


def connection_failed(reason: str) -> ModelError:
    """Make the error for a connection that could not be made, or that broke."""
    message = f"The connection failed ({reason}). Check the base URL and the network."
    return ModelError(message, code="connection_error", retryable=True)
