"""Why something was refused. Each message is fit to show as it is."""


class ControlError(Exception):
    pass


class NotFound(ControlError):
    pass


class Conflict(ControlError):
    """The name is taken, or something still depends on the resource."""


class ReadOnly(ControlError):
    """The configuration file owns the resource."""


class LimitExceeded(ControlError):
    pass


class WriteRefused(Exception):
    """The store wrote nothing, and is unharmed."""


class TryLater(WriteRefused):
    """Senders see its class's name."""


class StorageFull(TryLater):
    """The same call can succeed once there is room."""


class Unavailable(TryLater):
    """A cluster's database is away. A write that was under way may have been stored even so."""


class StoreError(Exception):
    """The store cannot be used, so the daemon stops."""
