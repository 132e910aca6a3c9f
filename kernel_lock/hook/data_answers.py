"""What the lock lets one process read of data sets and metrics."""

import glob
from collections.abc import Sequence
from contextvars import ContextVar
from typing import NoReturn, cast

from kernel_lock.errors import KernelLockError
from kernel_lock.hook.answers import FILES_IN_A_HINT, Answers
from kernel_lock.lock.metrics import metric_for, metric_repos
from kernel_lock.lock.pins import DatasetPin, FilesPin, MetricPin
from kernel_lock.lock.spec import METRIC_PUBLISHERS, Kind, Spec
from kernel_lock.project import data_files
from kernel_lock.project.data_entries import Dataset
from kernel_lock.settings import Settings
from kernel_lock.text import short_list

LOADING: ContextVar[Dataset | None] = ContextVar("loading", default=None)
"""What the `load_dataset` at work was asked for, so that a hint can name all of it."""


class DatasetAnswers(Answers):
    """Answers about data sets, whose pins may list only a part of their commit.

    A shortened list would give a job fewer rows, in silence. So what isn't listed is refused.
    """

    kind = Kind.DATASET

    def record(self, asked: Dataset) -> None:
        """Lock the data that a recorded job is about to load, unless the lock has or exempts it."""
        spec = asked.spec
        pin = cast(DatasetPin | None, self.pin(spec.repo, spec.ref))
        if not (data_files.provides(pin, asked) if pin else self._is_exempt(spec.repo)):
            with self.reporter.refusals(spec):
                self._lock.recorder.record_dataset(
                    spec, asked.configs, asked.data_files, asked.streaming
                )
                self._reread(spec)

    def pin_to_read(
        self, name: str, revision: str | None, paths: Sequence[str] = ()
    ) -> FilesPin | None:
        pin = super().pin_to_read(name, revision, paths)
        return pin and self._listing(
            pin, [*map(glob.escape, self._unlisted(pin, paths))], is_read=True
        )

    def pin_to_list(self, name: str, revision: str | None, globs: Sequence[str]) -> FilesPin | None:
        pin = self.pin_to_read(name, revision)
        return pin and self._listing(
            pin, [each for each in globs if not self.lists_all(pin, each)], is_read=False
        )

    def lists_all(self, pin: FilesPin, pattern: str) -> bool:
        return data_files.lists_all(cast(DatasetPin, pin), pattern)

    def streams(self, pin: FilesPin, path: str) -> bool:
        return data_files.is_streamed(cast(DatasetPin, pin), path)

    def refuse_bucket(self, name: str) -> None:
        if not self.allows_unlocked(name):
            with self.reporter.refusals(name):
                raise KernelLockError(
                    f"{name} is a bucket, which has no commits, so it can't be locked",
                    "upload its files to a data set's repository; "
                    "or list it in `unlocked-datasets`, and lock again",
                )

    def refuse_unlisted(self, pin: FilesPin, globs: Sequence[str]) -> NoReturn:
        self.refuse(
            pin,
            f"the job asks for {short_list(globs)} of {pin.spec}, "
            "of which the lock lists only the declared data",
            self._how_to_declare(pin, globs),
        )

    def _listing(self, pin: FilesPin, unlisted: Sequence[str], *, is_read: bool) -> FilesPin:
        """Return the pin once it lists these globs, which a recording or an `add` may bring."""
        if not unlisted:
            return pin
        if Settings.from_environment().record:
            self.record(Dataset.of(pin.spec, (), unlisted, streaming=not is_read))
        pin = self._reread(pin.spec) or pin
        if unlisted := [each for each in unlisted if not self.lists_all(pin, each)]:
            self.refuse_unlisted(pin, unlisted)
        return pin

    def _unlisted(self, pin: FilesPin, paths: Sequence[str]) -> list[str]:
        return [path for path in paths if not data_files.lists_file(cast(DatasetPin, pin), path)]

    def _record(self, spec: Spec, paths: Sequence[str]) -> bool:
        globs = [glob.escape(path) for path in paths if path not in data_files.DESCRIPTIONS]
        return self._lock.recorder.record_dataset(spec, (), globs, streaming=False)

    def _how_to_lock(self, spec: Spec, paths: Sequence[str]) -> str:
        globs = [glob.escape(path) for path in paths if path not in data_files.DESCRIPTIONS]
        loading = LOADING.get()
        asked = loading if loading and loading.spec == spec else Dataset.of(spec, None, globs)
        configs = (word for name in asked.configs or () for word in ("--config", name))
        return self._how_to_add(spec, *configs, *_data_files_options(asked.data_files))

    def _how_to_carry(self, pin: FilesPin, paths: Sequence[str]) -> str:
        assert isinstance(pin, DatasetPin)
        configs = data_files.configs_of(pin).items()
        holding = [
            (len(files), name)
            for name, config in configs
            if (files := data_files.files_of(pin, config)).issuperset(paths)
        ]
        if holding:
            return self._how_to_add(pin.spec, "--config", min(holding)[1])
        return self._how_to_declare(pin, [*map(glob.escape, paths)])

    def _how_to_declare(self, pin: FilesPin, globs: Sequence[str]) -> str:
        for name, config in data_files.configs_of(cast(DatasetPin, pin)).items():
            if {*globs} <= {*data_files.globs_of(config)}:
                return self._how_to_add(pin.spec, "--config", name)
        return self._how_to_add(pin.spec, *_data_files_options(globs))


def _data_files_options(globs: Sequence[str]) -> list[str]:
    globs = globs if len(globs) <= FILES_IN_A_HINT else ["GLOB"]
    return [word for each in globs for word in ("--data-files", each)]


class MetricAnswers(Answers):
    kind = Kind.METRIC

    def pin_to_load(self, name: str, revision: str | None) -> MetricPin | None:
        """Return the pin for `evaluate.load`, or `None` if the metric may come from the Hub."""
        if pin := self._pin_to_load(name, revision):
            return pin
        repos = metric_repos(name)
        if any(map(self._is_exempt, repos)):
            return None
        if Settings.from_environment().record:
            with self.reporter.refusals(name):
                if not self._lock.recorder.record_metric(
                    f"{name}@{revision}" if revision else name
                ):
                    return None
        pin = self._pin_to_load(name, revision)
        return pin or cast(MetricPin | None, self.pin_to_read(repos[0], revision))

    def _pin_to_load(self, name: str, revision: str | None) -> MetricPin | None:
        with self.reporter.refusals(name):
            pin = metric_for(self._lock.reread_if_changed(), name, revision)
        return cast(MetricPin | None, pin and self.pin(pin.spec.repo, pin.spec.ref))

    def _record(self, spec: Spec, paths: Sequence[str]) -> bool:
        return self._lock.recorder.record_metric(str(spec))

    def _how_to_lock(self, spec: Spec, paths: Sequence[str]) -> str:
        name = spec.short.removeprefix(f"{METRIC_PUBLISHERS[0]}/")
        return self._lock.how_to_add("--metric", name)
