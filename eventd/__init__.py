"""Talk to an eventd daemon, or use its pattern matcher. Each name loads when first used."""

TYPE_CHECKING = False  # Spares importing `typing`; type checkers go by the name.
if TYPE_CHECKING:
    from eventd.client.clients import ApiError, AsyncClient, Client, DaemonUnavailable, EventRefused
    from eventd.client.messages import Message
    from eventd.core.patterns import PatternError, RuleSet

__all__ = [
    "ApiError",
    "AsyncClient",
    "Client",
    "DaemonUnavailable",
    "EventRefused",
    "Message",
    "PatternError",
    "RuleSet",
]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'eventd' has no attribute {name!r}")
    from importlib import import_module

    module = "core.patterns" if name in ("PatternError", "RuleSet") else "client.clients"
    return getattr(import_module(f"eventd.{module}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
