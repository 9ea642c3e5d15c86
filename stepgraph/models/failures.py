"""A provider's error as a `ModelError`, and whether it is worth another attempt: by its code, then by its status."""

import re
import time
from collections.abc import Mapping
from typing import Any

from stepgraph.errors import ModelError

_FINAL = re.compile(
    r"InvalidParameter|Arrearage|DataInspectionFailed|CommodityNotPurchased|BillOverdue|InvalidApiKey|AccessDenied"
    r"|FreeTierOnly|ModelNotFound",
    re.IGNORECASE,
)
_PASSING = re.compile(
    r"Throttling|InternalError|SystemError|ModelServiceFailed|ModelServingError|ModelUnavailable|RequestTimeOut"
    r"|limitrequests|limitburstrate|ratelimit|servererror|overloaded|serviceunavailable",
    re.IGNORECASE,
)
_FREE_QUOTA = re.compile(r"\bfree\b|免费", re.IGNORECASE)


def is_retryable(code: str, status: int, message: str, *, dashscope: bool) -> bool:
    code = code.replace("_", "")
    if _FINAL.search(code):
        return False
    if code in ("insufficientquota", "Throttling.AllocationQuota"):
        # At OpenAI this is an unpaid bill. At DashScope it is a limit on tokens a minute, or the end of a free tier.
        return (dashscope or code != "insufficientquota") and not _FREE_QUOTA.search(message)
    return bool(_PASSING.search(code)) or status in (408, 409, 429) or (status >= 500 and status not in (501, 505))


def failure(body: Mapping[str, Any], status: int, *, dashscope: bool) -> ModelError:
    """The error that a body or a frame describes, flat as at DashScope or nested under `error` as elsewhere."""
    inner = body.get("error")
    fields = inner if isinstance(inner, dict) else body
    message = str(fields.get("message") or fields.get("detail") or inner or body or "no details")
    code = str(fields.get("code") or fields.get("type") or "")
    for stated in (fields.get("status_code"), fields.get("code")):
        if status == 200 and isinstance(stated, int) and 400 <= stated < 600:
            status = stated
    return ModelError(
        message,
        code=code or None,
        status=status,
        # Only DashScope puts a request id beside its error, so this also recognises it behind a gateway.
        retryable=is_retryable(code, status, message, dashscope=dashscope or "request_id" in body),
    )


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a response asks us to wait, given as milliseconds, seconds or a date."""
    from email.utils import mktime_tz, parsedate_tz

    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) * unit
    date = parsedate_tz(headers.get("retry-after", ""))
    return max(0, mktime_tz(date) - time.time()) if date else None
