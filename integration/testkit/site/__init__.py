"""A local site with one login for each kind of state that a browser can keep."""

from testkit.site.app import Site
from testkit.site.logins import KINDS, PASSWORD, USER

__all__ = ["KINDS", "PASSWORD", "USER", "Site"]
