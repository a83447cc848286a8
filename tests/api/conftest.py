from tests.support.commands import cli, use

__all__ = ["cli", "use"]
