"""The answers that the lock gives in one process."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from kernel_lock import limits
from kernel_lock.cache.cache import Cache
from kernel_lock.errors import KernelLockError
from kernel_lock.hub.client import HubClient
from kernel_lock.hub.retry import RetryBudget
from kernel_lock.lock.model import Build, Lock, Pin
from kernel_lock.lock.reader import read_lock
from kernel_lock.lock.spec import Spec
from kernel_lock.project.discovery import find_lock
from kernel_lock.runtime.loads import LoadedKernel, note_load
from kernel_lock.runtime.recording import Recorder
from kernel_lock.runtime.report import refusals, warn_once
from kernel_lock.settings import Settings
from kernel_lock.targets.loadable import why_unloadable
from kernel_lock.text import command, some
from kernel_lock.transfer.sources import allowed_source

# Stands for a declined or absent request. It has no builds, so upstream says so in its own way.
EMPTY_COMMIT = "0" * 40


class Session:
    """A `None` for a pin means that the request is not locked, and may go to the Hub."""

    def __init__(self, location: str | None) -> None:
        self._location = location
        self._budget = RetryBudget(
            limits.HOOK_QUOTA_WINDOWS,
            "run `kernel-lock sync` before the job: it waits for the quota",
        )
        # Upstream turns a request into a commit, and from then on names only that.
        self._by_commit: dict[tuple[str, str], Pin | None] = {}
        self._verified: dict[Path, LoadedKernel] = {}

    @cached_property
    def _lock_path(self) -> Path:
        return find_lock(self._location)

    @cached_property
    def _lock(self) -> Lock:
        return read_lock(self._lock_path, lazy=True)

    @cached_property
    def _recorder(self) -> Recorder:
        return Recorder(self._lock_path)

    @refusals()
    def answer(
        self, repo: str, revision: str | None, version: int | str | None = None
    ) -> Pin | None:
        if revision and (repo.lower(), revision) in self._by_commit:
            return self._by_commit[repo.lower(), revision]
        spec = Spec.of_request(repo, revision, version)
        settings = Settings.from_environment()
        if settings.record and self._recorder.record(spec, self._lock):
            self._lock = read_lock(self._lock_path, lazy=True)
        if spec in self._lock.declined | self._lock.absent:
            if spec in self._lock.declined:
                warn_once(f"{spec} is declined in the lock, so it has no build here")
            pin = Pin(
                spec=spec,
                repo_type="kernel",
                commit=EMPTY_COMMIT,
                trusted_publisher=False,
                builds={},
            )
        elif (found := self._lock.answer(spec)) is not None:
            pin = found
        elif settings.allow_unlocked:
            warn_once(f"{spec} is not locked, and goes to the Hub; run `{command('add', spec)}`")
            return None
        else:
            raise self._unlocked(spec)
        len(pin.builds)  # Parses them now, while a failure still counts as a refusal.
        self._by_commit[spec.repo_key, pin.commit] = pin
        return pin

    def is_absent(self, pin: Pin) -> bool:
        return pin.spec in self._lock.absent

    def let_through(self, repo: str, commit: str) -> None:
        """Note the Hub's answer to an unlocked request, which has had its warning."""
        if not any(pin.commit == commit for pin in self.pins_of(repo)):
            self._by_commit[repo.lower(), commit] = None

    def _unlocked(self, spec: Spec) -> KernelLockError:
        others = [pin.spec for pin in self._lock.pins_of(spec.repo)]
        instead = f", which has {some(others)}" if others else ""
        remedy = f"run `{command('add', spec)}`"
        if spec.ref.isdigit() and not spec.looks_like_commit:
            remedy = f"pass `version={spec.ref}` as a number, not as a string"
        return KernelLockError(f"{spec} is not in {self._lock_path}{instead}", remedy)

    @refusals()
    def covers(self, repo: str, revision: str | None, version: int | str | None) -> bool:
        return self._lock.covers(Spec.of_request(repo, revision, version))

    @refusals()
    def pins_of(self, repo: str) -> list[Pin]:
        return self._lock.pins_of(repo)

    @refusals()
    def trusts(self, name: str) -> bool | None:
        """Whether a repository or a whole publisher is trusted. `None`: only the Hub knows."""
        settings = Settings.from_environment()
        reaches_hub = settings.allow_unlocked or settings.record
        pins = [
            pin
            for spec, pin in self._lock.pins.items()
            if name.lower() in (spec.repo_key, spec.publisher)
        ]
        if not pins:
            # Trust is asked before the version is known. Waving this on lets the next
            # step refuse it, and name the whole spec.
            return None if reaches_hub else True
        # Naming a fork is consent, but not for other refs that the Hub may yet serve.
        return all(pin.trusted_publisher or (pin.is_fork and not reaches_hub) for pin in pins)

    @refusals()
    def metadata(self, pin: Pin, build: Build, kernels_version: str) -> Path:
        _refuse_unloadable(pin, build, kernels_version)
        return self._cache().ensure_metadata(pin, build)

    @refusals()
    def install(self, pin: Pin, names: list[str], kernels_version: str) -> Path:
        """The snapshot, holding the first of these builds that exists."""
        store = self._cache()
        for name in names:
            if build := pin.builds.get(name):
                _refuse_unloadable(pin, build, kernels_version)
                return self._install(store, pin, [build])
            # `kernels` 0.12 takes the first of these folders that it finds on disk.
            store.remove_unlocked_build(pin, name)
        return store.layout(pin).snapshot

    @refusals()
    def install_all(self, pin: Pin) -> Path:
        return self._install(self._cache(), pin, list(pin.builds.values()))

    def _install(self, store: Cache, pin: Pin, builds: list[Build]) -> Path:
        store.ensure(pin, builds)
        layout = store.layout(pin)
        for build in builds:
            path = layout.build(build)
            self._verified[path] = LoadedKernel(
                spec=str(pin.spec),
                commit=pin.commit,
                variant=build.name,
                source=pin.repo,
                path=path,
            )
        return layout.snapshot

    def has_verified(self, path: Path) -> bool:
        return path in self._verified

    def note_import(self, path: Path) -> None:
        if kernel := self._verified.get(path):
            note_load(kernel)

    def _cache(self) -> Cache:
        settings = Settings.from_environment()
        client = HubClient(self._budget, batch=settings.batch)
        source = allowed_source(client, settings.bundle)
        return Cache(source, size_only=settings.verify_size_only, progress=client.progress)


CurrentSession = Callable[[], Session]


def _refuse_unloadable(pin: Pin, build: Build, kernels_version: str) -> None:
    if error := why_unloadable(pin, build, kernels_version):
        raise error
