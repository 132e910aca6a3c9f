"""These replacements answer those functions of `huggingface_hub` that read or write its cache.

They run while `huggingface_hub` is still being imported, so they import from it only when called.
"""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any

from kernel_lock.runtime.upstream.hub_callers import CurrentModels, answers_for
from kernel_lock.runtime.upstream.patcher import (
    Arguments,
    Original,
    UnknownInternalsError,
    arguments_by_name,
    replace_inside_decorator,
)

if TYPE_CHECKING:
    from kernel_lock.lock.model_pin import ModelPin
    from kernel_lock.runtime.model_answers import ModelAnswers

_Answer = Callable[["ModelAnswers", Original, Arguments], Any]


def patch_file_download(module: ModuleType, models: CurrentModels) -> None:
    _answer(module, "hf_hub_download", _hf_hub_download, models)
    _answer(module, "try_to_load_from_cache", _try_to_load_from_cache, models)


def patch_snapshot_download(module: ModuleType, models: CurrentModels) -> None:
    _answer(module, "snapshot_download", _snapshot_download, models)
    _answer(module, "get_cached_repo_tree", _get_cached_repo_tree, models)


def patch_api(module: ModuleType, models: CurrentModels) -> None:
    _answer(module.HfApi, "resolve_revision", _resolve_revision, models)
    _answer(module.HfApi, "list_repo_files", _list_repo_files, models)


def patch_xet(module: ModuleType, models: CurrentModels) -> None:
    _answer(module, "xet_connection_info_refresh_url", _xet_url, models)


def _answer(owner: Any, name: str, answer: _Answer, models: CurrentModels) -> None:
    """Route calls of `owner.name` about models through `answer`, if that function exists."""

    def wrap(original: Original) -> Original:
        signature = inspect.signature(original)

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            call = arguments_by_name(signature, args, kwargs)
            is_model = call.get("repo_type") in (None, "model")
            answers = answers_for(models, str(call.get("repo_id"))) if is_model else None
            return answer(answers, original, call) if answers else original(*args, **kwargs)

        return wrapper

    if function := getattr(owner, name, None):
        try:
            replace_inside_decorator(function, wrap)
        except UnknownInternalsError:
            answer = _refuse_unknown_internals
            setattr(owner, name, wrap(function))


def _refuse_unknown_internals(answers: ModelAnswers, original: Original, call: Arguments) -> None:
    from kernel_lock.errors import KernelLockError

    with answers.reporter.refusals(call.get("repo_id")):
        raise KernelLockError(
            "huggingface_hub has internals that kernel-lock doesn't recognise "
            f"(`{original.__name__}` is built in another way)",
            "upgrade kernel-lock, or install a release of huggingface_hub that it supports",
        )


def _hf_hub_download(answers: ModelAnswers, original: Original, call: Arguments) -> Any:
    path = "/".join(filter(None, [call.get("subfolder"), str(call["filename"])]))
    path = os.path.normpath(path)
    pin = None if call.get("dry_run") else _pin_to_read(answers, call, [path])
    if pin is None:
        return _as_stock(answers, original, call)
    if path not in pin.files:
        raise _absent(pin, path, call)
    return str(_deliver(answers, pin, [path], call) / path)


def _snapshot_download(answers: ModelAnswers, original: Original, call: Arguments) -> Any:
    from huggingface_hub.utils import filter_repo_objects  # type: ignore[attr-defined]

    from kernel_lock.settings import Settings

    pin = None if call.get("dry_run") else _pin_to_read(answers, call)
    allowed, ignored = call.get("allow_patterns"), call.get("ignore_patterns")
    if pin is None:
        if allowed and not call.get("dry_run") and Settings.from_environment().record_files:
            # With no Hub there is no listing to match the patterns against, so they are noted.
            _pin_to_read(answers, call, [allowed] if isinstance(allowed, str) else list(allowed))
        return _as_stock(answers, original, call)
    paths = list(
        filter_repo_objects(pin.all_files, allow_patterns=allowed, ignore_patterns=ignored)
    )
    # "Everything" would mean each format of the weights, so it gets the locked files.
    is_recorded = Settings.from_environment().record_files and not call.get("local_files_only")
    if allowed is None and not is_recorded:
        left_out = [path for path in paths if path not in pin.files and path != ".gitattributes"]
        if left_out and not call.get("local_files_only"):  # That asks only for what is at hand.
            answers.warn_of_partial_snapshot(pin, left_out)
        paths = [path for path in paths if path in pin.files]
    if (pin := _pin_to_read(answers, call, paths)) is None:
        return _as_stock(answers, original, call)
    return str(_deliver(answers, pin, paths, call))


def _try_to_load_from_cache(answers: ModelAnswers, original: Original, call: Arguments) -> Any:
    """Return a locked file's path if it is cached. Only a damaged file is fetched.

    A caller that gets `None` goes on to a download, which fetches the file or is refused.
    """
    name, path = call["repo_id"], os.path.normpath(call["filename"])
    pin = answers.pin(name, _revision(call))
    if pin is None:
        return original(**call) if answers.allows_unlocked(name) else None
    if path in pin.other_files:
        return _as_stock(answers, original, call) if answers.allows_unlocked(name) else None
    if path not in pin.files:
        from huggingface_hub import _CACHED_NO_EXIST

        return _CACHED_NO_EXIST
    return answers.cached_file(pin, path, _cache_dir(call))


def _get_cached_repo_tree(answers: ModelAnswers, original: Original, call: Arguments) -> Any:
    from huggingface_hub.hf_api import RepoFile

    from kernel_lock.runtime.upstream.hub_replies import file_entry

    if (pin := answers.pin(call["repo_id"], _revision(call))) is None:
        return original(**call)
    return [RepoFile(**file_entry(*each)) for each in pin.all_files.items()]  # type: ignore[no-untyped-call]


def _list_repo_files(answers: ModelAnswers, original: Original, call: Arguments) -> Any:
    """List a locked model's files. Each tokenizer asks, and an HTTP client is slow to set up."""
    pin = answers.pin(call["repo_id"], _revision(call))
    return sorted(pin.all_files) if pin else original(**call)


def _resolve_revision(answers: ModelAnswers, original: Original, call: Arguments) -> Any:
    """Resolve a model's revision to its pinned commit.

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
    facts: Arguments = {"resolved": pin.commit, "initial": revision, "repo_id": name}
    accepted = inspect.signature(ResolvedRevision.__new__).parameters
    return ResolvedRevision(**{key: value for key, value in facts.items() if key in accepted})


def _xet_url(answers: ModelAnswers, original: Original, call: Arguments) -> Any:
    """Refuse an unlocked model here, since Xet's own requests don't pass through Python."""
    if call["token_type"] == "read":
        _pin_to_read(answers, call)
    return original(**call)


def _revision(call: Arguments) -> str | None:
    revision = call.get("revision")
    return getattr(revision, "resolved", revision)


def _cache_dir(call: Arguments) -> str | None:
    folder = call.get("cache_dir")
    return os.path.abspath(os.path.expanduser(folder)) if folder else None


def _pin_to_read(
    answers: ModelAnswers, call: Arguments, paths: Sequence[str] = ()
) -> ModelPin | None:
    return answers.pin_to_read(call["repo_id"], _revision(call), paths)


def _as_stock(answers: ModelAnswers, original: Original, call: Arguments) -> Any:
    """Make the call as `huggingface_hub` would, but at the pinned commit if there is one."""
    pin = answers.pin(call["repo_id"], _revision(call))
    return original(**{**call, "revision": pin.commit} if pin else call)


def _absent(pin: ModelPin, path: str, call: Arguments) -> Exception:
    """Return stock's error for a file that the commit lacks. Its class differs when offline."""
    from huggingface_hub import constants, errors

    message = f"{pin.spec} has no file {path} at its locked commit, {pin.short_commit}"
    if call.get("local_files_only") or constants.HF_HUB_OFFLINE:
        return errors.LocalEntryNotFoundError(message)
    no_response: Any = SimpleNamespace(headers={}, request=None, status_code=404)
    return errors.RemoteEntryNotFoundError(message, response=no_response)


def _deliver(answers: ModelAnswers, pin: ModelPin, paths: Sequence[str], call: Arguments) -> Path:
    """Return a folder with these verified files: the call's `local_dir`, or one in the cache."""
    token = call.get("token")
    folder = answers.folder(
        pin, paths, cache_dir=_cache_dir(call), token=token if isinstance(token, str) else None
    )
    if call.get("local_dir") is None:
        return folder
    from kernel_lock.runtime.upstream.local_dir import examine_other_files, fill_local_dir

    local_dir = Path(call["local_dir"]).expanduser().resolve()
    with answers.reporter.refusals(pin.spec, pin.commit):
        fill_local_dir(local_dir, folder, pin, paths)
        if "filename" not in call:  # The caller gets the whole folder.
            examine_other_files(local_dir, pin, paths)
    return local_dir
