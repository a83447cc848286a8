"""Look beneath the exceptions that libraries wrap around one another."""


def error_chain(error: BaseException) -> list[BaseException]:
    """`error`, then all that led to it, even where `from None` hides the link."""
    chain = [error]
    for link in chain:
        members = link.exceptions if isinstance(link, BaseExceptionGroup) else ()
        for earlier in (link.__cause__, link.__context__, *members):
            if earlier is not None and earlier not in chain:
                chain.append(earlier)
    return chain


def drop_tracebacks(error: BaseException) -> None:
    """Free the payload that a handled error's frames hold.

    A frame that names its own exception makes a cycle, and the daemon seldom collects cycles.
    """
    for link in error_chain(error):
        link.__traceback__ = None
