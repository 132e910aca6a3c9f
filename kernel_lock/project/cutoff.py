"""The value of `exclude-newer`: an age, or a point in time."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, timezone

from kernel_lock.errors import KernelLockError

_UNITS = {"w": "weeks", "d": "days", "h": "hours", "m": "minutes"}
_PART = re.compile(r"(\d{1,4}) *(w(?:eeks?)?|d(?:ays?)?|h(?:ours?)?|min(?:ute)?s?)(?![a-z])[, ]*")
_ISO_AGE = re.compile(
    r"p(?=.*\d)(?:(\d{1,4})w)?(?:(\d{1,4})d)?(?:t(?:(\d{1,4})h)?(?:(\d{1,4})m)?)?"
)


@dataclass(frozen=True)
class Cutoff:
    text: str
    limit: timedelta | datetime

    @classmethod
    def parse(cls, value: object) -> "Cutoff":
        """Times are in UTC unless they say otherwise, so that every machine agrees."""
        text = " ".join(str(value).split())
        limit = _moment(text) or _age(text.lower())
        if limit is None:
            raise KernelLockError(
                f"`{text}` is neither an age nor a date",
                'write weeks, days or hours, as in "7 days", or a date, as in "2026-09-30"',
            )
        return cls(text, limit)

    def __str__(self) -> str:
        return f'exclude-newer = "{self.text}"'

    def admits(self, moment: datetime) -> bool:
        if isinstance(self.limit, datetime):
            return moment <= self.limit
        return not self.limit or moment <= datetime.now(timezone.utc) - self.limit


def parse_time(text: str) -> datetime:
    """An ISO 8601 time, with its zone. Raises `ValueError`."""
    moment = datetime.fromisoformat(text.upper().replace("Z", "+00:00"))  # 3.10 knows no `Z`.
    return moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)


def _moment(text: str) -> datetime | None:
    with suppress(ValueError):  # As in uv, a date includes the whole of its day.
        return datetime.combine(date.fromisoformat(text), time.max, timezone.utc)
    with suppress(ValueError):
        return parse_time(text)
    return None


def _age(text: str) -> timedelta | None:
    if iso := _ISO_AGE.fullmatch(text):
        parts = list(zip(iso.groups("0"), _UNITS, strict=True))
    elif text and not _PART.sub("", text):
        parts = _PART.findall(text)
    else:
        return None
    return sum((timedelta(**{_UNITS[unit[0]]: int(n)}) for n, unit in parts), timedelta())
