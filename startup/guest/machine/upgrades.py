"""Holds back unattended upgrades, which restart services such as Docker, and replace a GPU driver that is in use."""

from guest.machine import system
from guest.util.warnings import warn

UNITS = (
    "apt-daily.timer",
    "apt-daily.service",
    "apt-daily-upgrade.timer",
    "apt-daily-upgrade.service",
    # Stopping this one asks an upgrade that has already begun to end after its current package.
    "unattended-upgrades.service",
)


def hold_back() -> None:
    if not system.has_systemd():
        return
    try:
        # As patterns, because an image may lack some of them, and to stop a unit that is not there is an error.
        system.run("systemctl", "stop", "--no-block", *(f"{unit}*" for unit in UNITS))
        # A package's script could start them again. It reloads systemd first, and the masks then take effect.
        system.run("systemctl", "mask", "--runtime", "--no-reload", *UNITS)
    except system.CommandFailed as error:
        warn("upgrades_not_held", f"The machine may upgrade its packages while the workload runs: {error}.")
