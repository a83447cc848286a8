"""Where things are when no flag says: systemd's directories for a service, else XDG's."""

import os
from pathlib import Path

SYSTEM_SOCKET = Path("/run/eventd/events.sock")
CONTROL_NAME = "control.sock"
DATABASE_NAME = "eventd.db"


def default_config() -> Path:
    """Used only if it exists."""
    return _directory("CONFIGURATION_DIRECTORY", "XDG_CONFIG_HOME", ".config") / "eventd.toml"


def default_data_dir() -> Path:
    return _directory("STATE_DIRECTORY", "XDG_STATE_HOME", ".local/state")


def default_socket() -> Path:
    """Where a daemon listens."""
    if given := os.environ.get("EVENTD_SOCKET"):
        return Path(given)
    if os.environ.get("RUNTIME_DIRECTORY") or os.environ.get("XDG_RUNTIME_DIR"):
        return _directory("RUNTIME_DIRECTORY", "XDG_RUNTIME_DIR", "") / "events.sock"
    return default_data_dir() / "events.sock"


def find_socket() -> Path:
    """Where a client looks: `EVENTD_SOCKET`, the user's own daemon, then the system's."""
    if given := os.environ.get("EVENTD_SOCKET"):
        return Path(given)
    # A client may itself be a service, whose RUNTIME_DIRECTORY is not the daemon's.
    own = _directory("", "XDG_STATE_HOME", ".local/state") / "events.sock"
    candidates = [own, SYSTEM_SOCKET]
    if runtime := os.environ.get("XDG_RUNTIME_DIR"):
        candidates.insert(0, Path(runtime, "eventd", "events.sock"))
    return next((path for path in candidates if os.access(path, os.F_OK)), candidates[0])


def control_socket(events_socket: Path) -> Path:
    return events_socket.with_name(CONTROL_NAME)


def _directory(systemd_variable: str, xdg_variable: str, under_home: str) -> Path:
    if given := os.environ.get(systemd_variable):
        return Path(given.split(":")[0])
    return Path(os.environ.get(xdg_variable) or Path.home() / under_home) / "eventd"
