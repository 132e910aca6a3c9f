"""Making the builders of `datasets` keep the rows of locked files apart, and check them."""

from typing import Any

from kernel_lock.hook.fetching import DownloadOptions
from kernel_lock.hook.patches.hub_addresses import Address, patterns_in
from kernel_lock.hook.patches.hub_callers import CurrentAnswers, answers_for
from kernel_lock.hook.patches.patcher import Arguments, Original, Patcher
from kernel_lock.hook.prepared_data import PreparedData, own_root
from kernel_lock.lock.pins import DatasetPin, FilesPin
from kernel_lock.project import data_files


def patch_builder(builder_class: Any, current: CurrentAnswers) -> None:
    builders, patcher = _Builders(current), Patcher(builder_class)
    patcher.require("_build_cache_dir", builders.choose_folder)
    patcher.require("download_and_prepare", builders.fetch_first)
    patcher.require("_download_and_prepare", _start_afresh)
    patcher.require("_save_info", _seal)


class _Builders:
    """The steps from a list of files to prepared rows."""

    def __init__(self, current: CurrentAnswers) -> None:
        self._current = current

    def choose_folder(self, original: Original, call: Arguments) -> Any:
        """Keep the rows of locked files apart from those that other jobs prepared, and check them.

        The path below the root stays the same, and with it every fingerprint.
        """
        builder = call["self"]
        if "://" in builder._cache_dir_root or not self._locked_files(builder):
            return original(**call)
        builder._cache_dir_root = own_root(builder._cache_dir_root)
        folder = original(**call)
        builder._kernel_lock_prepared = prepared = PreparedData(folder)
        builder._cache_downloaded_dir = str(prepared.extracted)
        prepared.set_aside_if_changed()
        return folder

    def fetch_first(self, original: Original, call: Arguments) -> Any:
        """Verify or fetch the files at once, even for prepared rows, which may point to them."""
        for (repo_type, name, commit), paths in self._locked_files(call["self"]).items():
            answers = answers_for(self._current, repo_type, name, commit)
            if answers and (pin := answers.pin_to_read(name, commit, paths)):
                answers.folder(pin, paths, DownloadOptions(token=call["self"].token))
        if (prepared := _prepared(call["self"])) and call.get("download_config"):
            call["download_config"] = call["download_config"].copy()
            call["download_config"].cache_dir = str(prepared.extracted)
        return original(**call)

    def _locked_files(self, builder: Any) -> dict[tuple[str, str, str], list[str]]:
        """Return the paths that a builder reads, by each locked repository and commit."""
        files: dict[tuple[str, str, str], list[str]] = {}
        urls = patterns_in(builder.config.data_files) if self._current("dataset") else ()
        for address in filter(None, map(Address.parse, urls)):
            key = address.repo_type, address.name, address.revision or "main"
            files.setdefault(key, []).append(address.path)
        return {key: paths for key, paths in files.items() if self._pin(builder, *key)}

    def _pin(self, builder: Any, repo_type: str, name: str, revision: str) -> FilesPin | None:
        answers = answers_for(self._current, repo_type, name, revision)
        pin = answers.pin(name, revision) if answers else None
        if answers and isinstance(pin, DatasetPin) and builder.name == "lance":
            answers.refuse(pin, *data_files.lance_refusal(pin))
        return pin


def _prepared(builder: Any) -> PreparedData | None:
    return getattr(builder, "_kernel_lock_prepared", None)


def _start_afresh(original: Original, call: Arguments) -> Any:
    if prepared := _prepared(call["self"]):
        prepared.clear_leftovers(call["self"]._output_dir)
    return original(**call)


def _seal(original: Original, call: Arguments) -> Any:
    original(**call)
    if prepared := _prepared(call["self"]):
        prepared.seal(call["self"]._output_dir)
