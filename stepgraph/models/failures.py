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
_OVERFLOW = re.compile(
    r"context[ _-]?(length|window|size|limit)"
    r"|(prompt|input|request|conversation|message)s? (is |are |was )?too (long|large)"
    r"|too many (input |total )?tokens|range of input length|(input|prompt) (length|token count|tokens).{0,40}exceed"
    r"|exceed\w* .{0,40}(token limit|number of tokens|message tokens|model.s (max|limit))|max(imum)?.(prompt|model).len"
    r"|reduce the length of the (messages|prompt|input)|request_too_large|string_above_max_length|tokens \+ .?max_new"
    r"|exceeded limit on max bytes|超[出过].{0,12}(上下文|最大长度|长度限制)",
    re.IGNORECASE,
)
_REFUSED_INPUT = re.compile(
    r"data.?inspection.?failed|content.?(filter|policy|management|moderation|exists risk)|moderation|inappropriate"
    r"|invalid.prompt|usage polic|prohibited.content|responsibleai|safety (system|reasons|filter)|sensitive|敏感"
    r"|(was|were|been) flagged|unsupported.(file|image|media)|(invalid|corrupt\w*).(image|file|pdf|base64)"
    r"|image.parse|(download|process|decod|fetch)\w* .{0,24}(image|file|pdf|media|multimodal)"
    r"|(image|pdf|document)\b.{0,60}(not valid|invalid|illegal|exceed|too large|not support|only support)"
    r"|not support\w* .{0,16}(image|vision|file|multimodal)|not a multimodal",
    re.IGNORECASE,
)
_INPUT_STATUSES = (None, 200, 400, 403, 413, 415, 422, 451, 500)


def is_overflow(error: ModelError) -> bool:
    """Whether a request was too long for the model, so that a shorter one may succeed."""
    if error.status == 413:
        return True
    return error.status in _INPUT_STATUSES and bool(_OVERFLOW.search(f"{error.code} {error}"))


def is_refused_input(error: ModelError) -> bool:
    """Whether the provider refused what the messages hold, so that it would refuse them again.

    That is moderation, or an image or a file that it cannot take.
    """
    if error.status not in _INPUT_STATUSES or is_overflow(error):
        return False
    return bool(_REFUSED_INPUT.search(f"{error.code} {error}"))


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
