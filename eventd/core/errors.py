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


class StorageFull(WriteRefused):
    """The same call can succeed once there is room."""


class StoreError(Exception):
    """The store cannot be used, so the daemon stops."""
