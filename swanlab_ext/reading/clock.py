"""Turn the clocks in a log into real times."""

from datetime import datetime, timezone, tzinfo
from zoneinfo import ZoneInfo

import numpy as np

from swanlab_ext.model.series import Floats, Ints

CLOCK_SKEW_S = 120  # between the nodes of one job
START_UP_S = 3600  # from the last line of set-up to the first step line
_QUARTER_HOUR = 900  # zones change their offsets on one


def to_utc(naive: Floats, zone: tzinfo | None) -> Floats:
    """Turn wall clocks, which were read as if they were UTC, into real times. A zone of None is this machine's."""
    known = ~np.isnan(naive)
    quarters, places = np.unique(np.floor(naive[known] / _QUARTER_HOUR) * _QUARTER_HOUR, return_inverse=True)
    walls = (datetime.fromtimestamp(quarter, timezone.utc).replace(tzinfo=zone) for quarter in quarters.tolist())
    result = naive.copy()
    result[known] += (np.array([wall.timestamp() for wall in walls]) - quarters)[places]
    return result


def with_gaps_filled(steps: Ints, times: Floats) -> Floats:
    """Interpolate the times that are NaN. At least one must be known."""
    known = ~np.isnan(times)
    return times if known.all() else np.interp(steps, steps[known], times[known])


def zone_name(zone: tzinfo) -> str:
    """Return the zone's IANA name, or else its offset, such as `+08:00`."""
    if isinstance(zone, ZoneInfo):
        return zone.key
    offset = datetime.fromtimestamp(0, zone).strftime("%z")
    return f"{offset[:3]}:{offset[3:5]}"
