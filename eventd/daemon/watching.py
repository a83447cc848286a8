"""`run --watch`: noticing that the configuration, a template or a function's code has changed.

The system's notices only say when to look. What counts is that the files' sizes and times differ
from those at the last reload, so an edit during a reload is not lost.
"""

import os
import stat
from collections.abc import Awaitable, Callable, Iterable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from pathlib import Path

import anyio.to_thread
import structlog
import watchfiles

from eventd.config.load import Config
from eventd.config.targets import FileTarget, FunctionTarget, InlineFunctionTarget

MAX_DIRECTORIES = 5_000
QUIET_MS = 100  # Editors and `cdk synth` write in several steps.
FIRST_LOOK_MS = 500
_IGNORED = ("__pycache__", "node_modules", "venv", "site-packages")
# Targets may write anything beside the code, so only what looks like code or settings counts.
_CODE = (
    *(".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".so", ".node", ".wasm"),
    *(".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".sql", ".html", ".j2"),
)

log = structlog.get_logger()


@dataclass(frozen=True)
class Places:
    named: frozenset[Path]  # Files, or directories with all that is in them.
    ignored: frozenset[Path]

    @classmethod
    def of(cls, config: Config, files: Iterable[Path], data_dir: Path) -> "Places":
        named, ignored = set(files), {data_dir}
        for target in config.targets.values():
            if isinstance(target, FileTarget):
                ignored.add(target.path)
            elif isinstance(target, FunctionTarget) and target.directory:
                if not isinstance(target, InlineFunctionTarget):
                    named.add(target.directory)
                for variable in {"PYTHONPATH", "NODE_PATH", "EVENTD_LAYERS"} & target.env.keys():
                    paths = filter(None, target.env[variable].value.split(os.pathsep))
                    named.update(target.directory / path for path in paths)
        return cls(frozenset(named), frozenset(ignored))


@dataclass
class _Look:
    files: dict[str, tuple[int, ...]] = field(default_factory=dict)
    directories: set[tuple[str, int]] = field(default_factory=set)  # With their inodes.


class Watcher:
    def __init__(self, places: Callable[[], Places], reload: Callable[[], Awaitable[None]]) -> None:
        self._places = places
        self._reload = reload
        self._seen = _look(places())
        if len(self._seen.directories) >= MAX_DIRECTORIES:
            log.warning("some directories are not watched", limit=MAX_DIRECTORIES)

    async def run(self) -> None:
        while True:
            try:
                await self._follow()
            except FileNotFoundError:  # A directory went just as it was to be watched.
                await self._check()
            except (OSError, RuntimeError) as error:
                log.error("no longer watching for changes; use eventd reload", error=str(error))
                return

    async def _follow(self) -> None:
        """Until there are other directories to watch."""
        watched, has_looked = self._seen.directories, False
        notices = watchfiles.awatch(
            *(path for path, _ in watched),
            watch_filter=None,
            step=QUIET_MS,
            rust_timeout=FIRST_LOOK_MS,
            yield_on_timeout=True,
            recursive=False,
            ignore_permission_denied=True,
        )
        async with aclosing(notices):
            async for changes in notices:
                if changes or not has_looked:
                    has_looked = True
                    await self._check()
                    gone = {path for change, path in changes if change == watchfiles.Change.deleted}
                    if self._seen.directories != watched or any(x in gone for x, _ in watched):
                        return

    async def _check(self) -> None:
        places, before = self._places(), self._seen
        self._seen = await anyio.to_thread.run_sync(_look, places)
        if self._seen.files == before.files:
            return
        changed = min(path for path, _ in self._seen.files.items() ^ before.files.items())
        log.info("a file changed", path=changed)
        await self._reload()
        if self._places() != places:
            # What the reload has brought in is fresh. The rest may have changed again meanwhile.
            now = await anyio.to_thread.run_sync(_look, self._places())
            now.files |= {
                path: self._seen.files[path] for path in now.files.keys() & self._seen.files
            }
            self._seen = now


def _look(places: Places) -> _Look:
    look, ignored = _Look(), set(map(os.path.realpath, places.ignored))
    for given in places.named:
        # By its parents too: it may be a link, not be there yet, or be replaced by a rename.
        for path in {given.absolute(), Path(os.path.realpath(given))}:
            _add_directory(look, next(filter(os.path.isdir, map(str, path.parents)), "/"))
        top = os.path.realpath(given)
        _add_file(look, top, is_named=True)
        for directory, inner, files in os.walk(top):
            if len(look.directories) >= MAX_DIRECTORIES:
                break
            _add_directory(look, directory)
            for names in (inner, files):
                names[:] = [
                    name
                    for name in sorted(names)
                    if not name.startswith((".", "#")) and name not in _IGNORED
                    if f"{directory}/{name}" not in ignored
                ]
            for name in files:
                _add_file(look, f"{directory}/{name}", is_named=False)
    return look


def _add_directory(look: _Look, path: str) -> None:
    with suppress(OSError):
        look.directories.add((path, Path(path).stat().st_ino))


def _add_file(look: _Look, path: str, *, is_named: bool) -> None:
    with suppress(OSError):
        found = Path(path).stat()
        is_program = found.st_mode & stat.S_IXUSR and not Path(path).suffix
        if stat.S_ISREG(found.st_mode) and (is_named or is_program or path.endswith(_CODE)):
            if not os.path.samestat(found, os.fstat(1)):  # The log would set off reloads for ever.
                look.files[path] = found.st_mtime_ns, found.st_size, found.st_ino, found.st_mode
