"""Why a change was refused. Each message is fit to show as it is."""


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
