"""Moving a data directory into PostgreSQL, and what a later start must know of that.

The directory's database is left as it was, as a way back. A marker beside it keeps a daemon from
using it by mistake, which would send its whole backlog a second time.
"""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from eventd.config.paths import DATABASE_NAME
from eventd.core.errors import StoreError
from eventd.daemon.lock import locked
from eventd.daemon.stores import check_postgres_extra
from eventd.runtime import files
from eventd.store.migrate.source import opened

if TYPE_CHECKING:
    from eventd.store.migrate.transfer import Moved, Progress

MARKER_NAME = "migrated"


def migrate(directory: Path, url: str, dedup_window_ms: int, progress: "Progress") -> "Moved":
    """Raises StoreError."""
    check_postgres_extra()
    from eventd.store.migrate.transfer import transfer

    database, marker = directory / DATABASE_NAME, directory / MARKER_NAME
    if not database.is_file():
        raise StoreError(f"{directory} has no {DATABASE_NAME}; give the daemon's own --data-dir")
    with locked(directory, advice="; stop it first"), opened(database) as source:
        if source.counters.dedup_basis_ms is None:  # Format 1 did not record it.
            source.counters.dedup_basis_ms = dedup_window_ms
        refusal = (
            f"{directory} was migrated to another database, and two clusters would both send its "
            f"backlog; to migrate it again all the same, delete {marker}"
        )
        moved = asyncio.run(transfer(source, url, progress, refusal if marker.exists() else None))
        marker.write_text(f"{DATABASE_NAME} was migrated to PostgreSQL at {moved.server}.\n")
        files.sync_path(marker)
        files.sync_path(directory)
    return moved


def refuse_if_migrated(directory: Path) -> None:
    """For a daemon that has no cluster."""
    if (marker := directory / MARKER_NAME).exists():
        raise StoreError(
            f"{directory} was migrated to PostgreSQL; give --store, or `store` under [daemon]. "
            f"To go back to the data as it was then, delete {marker}"
        )


def has_unmigrated_work(directory: Path) -> bool:
    database = directory / DATABASE_NAME
    if database.is_file() and not (directory / MARKER_NAME).exists():
        with suppress(StoreError, OSError), opened(database) as source:
            return source.has_waiting_work()
    return False
