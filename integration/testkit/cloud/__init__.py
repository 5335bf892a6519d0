"""An emulator of four cloud-browser providers, and deployments that are pointed at it."""

from testkit.cloud.apis import LABEL, PROVIDERS, Switches
from testkit.cloud.deployments import FAILPOINTS, CloudEmbedded, CloudFleet, record_line, settle
from testkit.cloud.emulator import API_KEY, LOOK_UPS, OTHER_API_KEY, Cloud, Fault

__all__ = [
    "API_KEY",
    "FAILPOINTS",
    "LABEL",
    "LOOK_UPS",
    "OTHER_API_KEY",
    "PROVIDERS",
    "Cloud",
    "CloudEmbedded",
    "CloudFleet",
    "Fault",
    "Switches",
    "record_line",
    "settle",
]
