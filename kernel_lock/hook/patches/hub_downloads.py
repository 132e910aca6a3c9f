"""The lock's versions of those functions of `huggingface_hub` that read or write its cache.

Each has the name of the function that it answers for, and gets the call's arguments by name.

`*.safetensors` often matches a second copy of the weights that nothing will read. A job must not
fail for lack of that copy, and must fail for lack of a file that it would read.
"""

import glob
import inspect
import os
import posixpath
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import huggingface_hub
from huggingface_hub import errors

from kernel_lock.hook.answers import Answers
from kernel_lock.hook.checked_folders import cached_files
from kernel_lock.hook.fetching import DownloadOptions
from kernel_lock.hook.patches.hub_requests import file_entry
from kernel_lock.hook.patches.patcher import Arguments, Original
from kernel_lock.hook.report import warn_once
from kernel_lock.lock.pins import FileChoice, FilesPin
from kernel_lock.lock.spec import Kind
from kernel_lock.project.default_files import is_weights
from kernel_lock.project.model_files import choose_files
from kernel_lock.project.weight_names import is_projector, parse_weights
from kernel_lock.settings import Settings
from kernel_lock.store.snapshots import hub_cache_root
from kernel_lock.text import short_list


def hf_hub_download(answers: Answers, original: Original, call: Arguments) -> Any:
    path = os.path.normpath("/".join(filter(None, [call.get("subfolder"), str(call["filename"])])))
    pin = None if call.get("dry_run") else _pin_to_read(answers, call, [path])
    if pin is None:
        return _as_stock(answers, original, call)
    if pin.blob(path) is None:
        raise _absent(pin, path, call)
    return str(_deliver(answers, pin, [path], (), call) / path)


def snapshot_download(answers: Answers, original: Original, call: Arguments) -> Any:
    from huggingface_hub.utils import filter_repo_objects  # type: ignore[attr-defined]

    allowed, ignored = call.get("allow_patterns"), call.get("ignore_patterns")
    patterns = [allowed] if isinstance(allowed, str) else list(allowed or ())
    if call.get("dry_run"):
        return _as_stock(answers, original, call)
    globs = [*map(_as_glob, patterns or ["*"])]
    if (pin := answers.pin_to_list(call["repo_id"], _revision(call), globs)) is None:
        if patterns and Settings.from_environment().record:
            _pin_to_read(answers, call, patterns)  # With no Hub there is no listing to match.
        return _as_stock(answers, original, call)
    matched = [*filter_repo_objects(pin.all_files, allow_patterns=allowed, ignore_patterns=ignored)]
    if not matched and _download(call).is_offline and not call.get("local_dir"):
        matched = [*pin.files]  # The caller asks where the model is, and takes it to be there.
    needed = _needed(pin, matched, patterns)
    if (pin := _pin_to_read(answers, call, sorted(needed))) is None:
        return _as_stock(answers, original, call)
    needed |= pin.files.keys() & matched
    optional = sorted({*matched} - needed - pin.excluded)
    return str(_deliver(answers, pin, sorted(needed), optional, call))


def try_to_load_from_cache(answers: Answers, original: Original, call: Arguments) -> Any:
    """Return a file's path if it is cached. Only a damaged file is fetched.

    A caller that gets `None` goes on to a download, which fetches the file or is refused.
    """
    name, path = call["repo_id"], os.path.normpath(call["filename"])
    pin, download = answers.pin(name, _revision(call)), _download(call)
    if pin is None or path in pin.excluded:
        return _as_stock(answers, original, call) if answers.allows_unlocked(name) else None
    if pin.blob(path) is None:
        is_absent = answers.lists_all(pin, glob.escape(path))
        return huggingface_hub._CACHED_NO_EXIST if is_absent else None
    if not cached_files(pin, [path], download):
        return None
    pin = _pin_to_read(answers, call, [path]) or pin  # A recording must hear of a cached file too.
    return f"{answers.folder(pin, [path], download)}/{path}"


def hf_hub_url(answers: Answers, original: Original, call: Arguments) -> Any:
    """Name the pinned commit in an address, which the caller may give to any HTTP client."""
    return _as_stock(answers, original, call)


def get_cached_repo_tree(answers: Answers, original: Original, call: Arguments) -> Any:
    from huggingface_hub.hf_api import RepoFile

    if (pin := answers.pin(call["repo_id"], _revision(call))) is None or not pin.lists_whole_commit:
        return _as_stock(answers, original, call)
    return [RepoFile(**file_entry(*each)) for each in pin.all_files.items()]  # type: ignore[no-untyped-call]


def list_repo_files(answers: Answers, original: Original, call: Arguments) -> Any:
    """List a locked commit's files. Each tokenizer asks, and an HTTP client is slow to set up."""
    pin = answers.pin(call["repo_id"], _revision(call))
    return sorted(pin.all_files) if pin and pin.lists_whole_commit else original(**call)


def resolve_revision(answers: Answers, original: Original, call: Arguments) -> Any:
    """Resolve a revision to its pinned commit.

    Unlike stock, this writes no `refs/main`, which other jobs would take for the Hub's head.
    """
    from huggingface_hub import ResolvedRevision

    name, revision = call["repo_id"], call.get("revision")
    if isinstance(revision, ResolvedRevision):
        if getattr(revision, "_repo_id", None) in (None, name):
            return revision
        revision = revision.initial
    if (pin := answers.pin_to_read(name, revision)) is None:
        return original(**call)
    facts: Arguments = {
        "resolved": pin.commit,
        "initial": revision,
        "repo_id": name,
        "repo_type": pin.repo_type,
    }
    accepted = inspect.signature(ResolvedRevision.__new__).parameters
    return ResolvedRevision(**{key: value for key, value in facts.items() if key in accepted})


def xet_connection_info_refresh_url(answers: Answers, original: Original, call: Arguments) -> Any:
    """Refuse an unlocked repository here, since Xet's own requests don't pass through Python."""
    if call["token_type"] == "read":
        _pin_to_read(answers, call)
    return original(**call)


def _needed(pin: FilesPin, matched: Collection[str], patterns: Sequence[str]) -> set[str]:
    """Return the matched files that are not carried, and without which the call must fail."""
    left_out = {*matched} - pin.files.keys()
    named = left_out.intersection(patterns)
    if pin.spec.kind is not Kind.MODEL:  # Only weights have copies. Other files are more rows.
        return left_out
    if left_out == named:
        return named

    essential = essential_files(pin, matched)
    if patterns or Settings.from_environment().record:
        return named | essential
    # "Everything" from a project that chose its own list of files means that list.
    if lacking := sorted(essential - pin.excluded - {".gitattributes"}):
        warn_once(f"`sync` and `bundle` leave out {short_list(lacking)} of {pin.spec}")
    return named


def _as_glob(pattern: str) -> str:
    """Return a glob that covers one of `allow_patterns`, in which `*` crosses folders."""
    start = re.split(r"[*?\[]", pattern)[0]
    if start == pattern and not pattern.endswith("/"):
        return pattern
    suffix = re.search(r"\.\w+$", pattern)
    return posixpath.join(posixpath.dirname(start), f"**/*{suffix[0]}" if suffix else "**")


def _revision(call: Arguments) -> str | None:
    revision = call.get("revision")
    return getattr(revision, "resolved", revision)


def _download(call: Arguments) -> DownloadOptions:
    folder = os.path.abspath(os.path.expanduser(call["cache_dir"]))
    return DownloadOptions(
        cache_dir=None if folder == str(hub_cache_root()) else folder,
        local_files_only=bool(call.get("local_files_only")),
        endpoint=call.get("endpoint"),
        token=call.get("token"),
        headers=call.get("headers"),
    )


def _pin_to_read(answers: Answers, call: Arguments, paths: Sequence[str] = ()) -> FilesPin | None:
    return answers.pin_to_read(call["repo_id"], _revision(call), paths)


def _as_stock(answers: Answers, original: Original, call: Arguments) -> Any:
    """Make the call as `huggingface_hub` would, but at the pinned commit if there is one."""
    pin = answers.pin(call["repo_id"], _revision(call))
    return original(**{**call, "revision": pin.commit} if pin else call)


def _absent(pin: FilesPin, path: str, call: Arguments) -> Exception:
    """Return stock's error for a file that the commit lacks. Its class differs when offline."""
    message = f"{pin.spec} has no file {path} at its locked commit, {pin.short_commit}"
    # `datasets` takes that other class for an outage.
    if _download(call).is_offline and pin.spec.kind is Kind.MODEL:
        return errors.LocalEntryNotFoundError(message)
    no_response: Any = SimpleNamespace(headers={}, request=None, status_code=404)
    return errors.RemoteEntryNotFoundError(message, response=no_response)


def _deliver(
    answers: Answers,
    pin: FilesPin,
    needed: Sequence[str],
    optional: Sequence[str],
    call: Arguments,
) -> Path:
    """Return the call's `local_dir`, or a folder in the cache, with these verified files.

    No bundle holds the `optional` files, so without the Hub the folder gets those that are cached.
    """
    download = _download(call)
    if optional and not download.reaches_hub:
        optional = cached_files(pin, optional, download)
    if call.get("local_dir") is None:
        if optional:
            answers.folder(pin, needed, download)  # First, so that a failure is reported as such.
            answers.try_to_add(pin, optional, download)
        return answers.folder(pin, needed, download)
    from kernel_lock.hook.patches.local_dir import LocalDir  # It brings the HTTP code.

    local_dir = LocalDir(Path(call["local_dir"]).expanduser().resolve(), pin, download)
    is_whole = "filename" not in call
    with answers.reading(pin, needed):
        local_dir.fill(needed, answers.other_commits(pin, is_whole), is_whole=is_whole)
    if optional:
        with answers.reading_if_possible(pin, optional):
            local_dir.add(optional)
    return local_dir.path


def essential_files(pin: FilesPin, matched: Collection[str]) -> set[str]:
    """Return the matched files that are not carried, and that no carried file stands in for."""
    default = choose_files(pin.all_files, [FileChoice()], pin.indexes)
    usual = default.intersection(matched) - pin.excluded
    essential = {path for path in usual if not is_weights(path)}
    weights = set(filter(is_weights, matched))
    carried = weights & pin.files.keys()
    if all(map(is_projector, carried)):
        lacking = weights - carried
    else:  # A caller that passes over the carried copy of some weights wants another one.
        passed_over = {*map(_weights_of, pin.files)} - {*map(_weights_of, carried), None}
        lacking = {path for path in weights if _weights_of(path) in passed_over}
    essential |= (usual & lacking) or (lacking - pin.excluded) or lacking
    return essential - pin.files.keys()


def _weights_of(path: str) -> tuple[str, str] | None:
    return file.weights if (file := parse_weights(path)) else None
