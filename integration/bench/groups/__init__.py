"""The groups, in the order in which they run. Each docstring is printed above its tables."""

from collections.abc import Callable

from bench.groups import cdp, console, first_page, growth, locks, pressure, sessions, storing
from bench.groups.write_back import write_back
from bench.stage import Stage

GROUPS: dict[str, Callable[[Stage], None]] = {
    "standby": first_page.standby,
    "profile": first_page.profile,
    "state": first_page.state,
    "origins": first_page.origins,
    "write-back": write_back,
    "import": storing.first_import,
    "restore": storing.restore,
    "locks": locks.locks,
    "cdp": cdp.cdp,
    "pressure": pressure.pressure,
    "sessions": sessions.sessions,
    "growth": growth.growth,
    "console": console.pages,
    "key-press": console.key_press,
}
