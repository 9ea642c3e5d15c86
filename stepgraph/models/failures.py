"""What a `ModelError` says about the request: too long, refused for its content, or merely throttled.

Providers have no common codes for these, so an error is judged by its status and its words. That works for custom
models too.
"""

import functools
import re

from stepgraph.errors import ModelError

_OVERFLOW = (
    r"context[ _-]?(length|window|size|limit)"
    r"|(prompt|input|request|conversation|message)s? (is |are |was )?too (long|large)"
    r"|too many (input |total )?tokens|range of input length|(input|prompt) (length|token count|tokens).{0,40}exceed"
    r"|exceed\w* .{0,40}(token limit|number of tokens|message tokens|model.s (max|limit))|max(imum)?.(prompt|model).len"
    r"|reduce the length of the (messages|prompt|input)|request_too_large|string_above_max_length|tokens \+ .?max_new"
    r"|exceeded limit on max bytes|超[出过].{0,12}(上下文|最大长度|长度限制)"
)
_REFUSED_INPUT = (
    r"data.?inspection.?failed|content.?(filter|policy|management|moderation|exists risk)|moderation|inappropriate"
    r"|invalid.prompt|(usage|bio).polic|prohibited.content|responsibleai|safety (system|reasons|filter)"
    r"|(?<!case.)\bsensitive|敏感|(was|were|been) flagged|unsupported.(file|image|media)"
    r"|(invalid|corrupt\w*|empty).(image|file|pdf|base64)|image.(parse|too|file)"
    r"|(download|process|decod|fetch)\w*[ _].{0,24}(image|file|pdf|media|multimodal)"
    r"|(image|pdf|document)\b.{0,60}(not valid|invalid|illegal|exceed|too large|not support|only support)"
    r"|not support\w* .{0,16}(image|vision|file|multimodal)|not a multimodal"
)
_THROTTLE_CODE = r"throttling|rate.?limit|limit.(requests|burst)"
_STATUSES_ABOUT_INPUT = (None, 200, 400, 403, 413, 415, 422, 451, 500)


@functools.cache
def _compiled(pattern: str) -> re.Pattern[str]:
    """Compile a pattern at its first use, since most processes never see an error."""
    return re.compile(pattern, re.IGNORECASE)


def is_overflow(error: ModelError) -> bool:
    """Whether a request was too long for the model, so that a shorter one may succeed."""
    # OpenAI answers 429 to a request that is larger than a whole minute's allowance of tokens.
    if error.status == 413 or (error.status == 429 and "Request too large" in str(error)):
        return True
    return error.status in _STATUSES_ABOUT_INPUT and bool(_compiled(_OVERFLOW).search(f"{error.code} {error}"))


def is_refused_input(error: ModelError) -> bool:
    """Whether the provider refused what the messages hold, so that it would refuse them again.

    That is moderation, or an image or a file that it cannot take.
    """
    if error.status not in _STATUSES_ABOUT_INPUT or is_overflow(error):
        return False
    return bool(_compiled(_REFUSED_INPUT).search(f"{error.code} {error}"))


def is_throttle(error: ModelError) -> bool:
    """Whether the provider asks for fewer requests, so that the same one will succeed later."""
    return error.retryable and (error.status == 429 or bool(_compiled(_THROTTLE_CODE).search(error.code or "")))
