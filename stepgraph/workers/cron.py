"""When a cron expression next ticks, in a time zone."""

from collections.abc import Iterator
from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from stepgraph.errors import WorkerError, did_you_mean

MAX_LENGTH = 500
SHORT_FORMS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_FORM = "Give minute, hour, day, month and weekday, as in '30 9 * * MON-FRI'. A sixth field in front is the second."


def zone_named(timezone: str) -> ZoneInfo:
    try:
        return ZoneInfo(timezone)
    except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
        advice = did_you_mean(str(timezone)[:60], available_timezones()) or " Give a name such as 'Europe/Paris'."
        raise WorkerError(f"There is no timezone {timezone!r:.60}.{advice}") from None


def next_tick(cron: str, timezone: str, after: float) -> float:
    """The first tick later than `after`, in Unix seconds. Raises WorkerError if there is none."""
    from cronsim import CronSimError

    if not isinstance(cron, str) or len(cron) > MAX_LENGTH:
        raise WorkerError(f"cron must be text of at most {MAX_LENGTH} characters; got {cron!r:.60}. {_FORM}")
    fields = SHORT_FORMS.get(cron.strip().lower(), cron).split()
    start = datetime.fromtimestamp(after - 60, zone_named(timezone))
    try:
        # In the hour that the clocks repeat, a time of day that lies ahead may have passed already.
        return next(tick for tick in _ticks(fields, start) if tick > after)
    except CronSimError as error:
        raise WorkerError(f"The cron expression {cron!r:.60} cannot be read: {error}. {_FORM}") from None
    except StopIteration:
        raise WorkerError(f"The cron expression {cron!r:.60} names a day that never comes.") from None


def _ticks(fields: list[str], start: datetime) -> Iterator[float]:
    """The library allows for changing clocks only with five fields, so the seconds are added to its minutes here."""
    from cronsim import CronSim

    seconds = sorted(CronSim(" ".join(fields), start).seconds)
    for minute in CronSim(" ".join(fields[-5:]), start):
        for second in seconds:
            yield minute.timestamp() + second
