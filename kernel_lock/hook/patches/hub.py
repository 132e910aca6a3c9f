"""Routing the calls and requests of `huggingface_hub` to the lock.

The patches go in whether or not the lock holds a model, since it may gain its first while a
notebook runs. Until then they pass everything on. They run while `huggingface_hub` is still being
imported, so they import the code that answers only when called.
"""

import functools
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from types import ModuleType
from typing import Any, NoReturn

from kernel_lock.errors import KernelLockError
from kernel_lock.hook.patches.hub_callers import CurrentAnswers, answers_for
from kernel_lock.hook.patches.patcher import (
    Arguments,
    Original,
    UnknownInternalsError,
    arguments_by_name,
    replace_inside_decorator,
)
from kernel_lock.store.cache.location import shared_cache

# A job that reads its files through these would run unlocked if they moved.
_ESSENTIAL = {
    "hf_hub_download": "file_download",
    "try_to_load_from_cache": "file_download",
    "snapshot_download": "_snapshot_download",
    "HfApi": "hf_api",
}


def check_layout(package: ModuleType, models: CurrentAnswers) -> None:
    exports = getattr(package, "_SUBMOD_ATTRS", {})
    for name, module in _ESSENTIAL.items():
        if name not in exports.get(module, ()) and (answers := models()):
            _refuse(answers, f"`{name}` is not in `{module}`")


def patch_file_download(module: ModuleType, models: CurrentAnswers) -> None:
    _route(module, ["hf_hub_download", "try_to_load_from_cache"], models)


def patch_snapshot_download(module: ModuleType, models: CurrentAnswers) -> None:
    _route(module, ["snapshot_download", "get_cached_repo_tree"], models)


def patch_api(module: ModuleType, models: CurrentAnswers) -> None:
    _route(module.HfApi, ["resolve_revision", "list_repo_files"], models)


def patch_xet(module: ModuleType, models: CurrentAnswers) -> None:
    _route(module, ["xet_connection_info_refresh_url"], models)


def patch_file_system(module: ModuleType, models: CurrentAnswers) -> None:
    """Make `HfFileSystem.get_file` ask for a locked file by HTTP, which the lock answers.

    It would take a file with a Xet hash from Xet, unchecked, and refuse any other of over 50 GB.
    """
    get_file, http_get = module.HfFileSystem.get_file, module.http_get
    is_locked = ContextVar("is_locked", default=False)

    @functools.wraps(get_file)
    def locked_get_file(system: Any, rpath: str, *args: Any, **kwargs: Any) -> Any:
        place = system.resolve_path(rpath, revision=kwargs.get("revision")) if models() else None
        pin = None
        if place and getattr(place, "repo_type", None) == "model":
            answers = answers_for(models, place.repo_id, place.revision)
            pin = answers and answers.pin(place.repo_id, place.revision)
        token = is_locked.set(pin is not None)
        try:
            return get_file(system, rpath, *args, **kwargs)
        finally:
            is_locked.reset(token)

    def locked_http_get(*args: Any, **kwargs: Any) -> Any:
        return http_get(*args, **{**kwargs, "expected_size": None} if is_locked.get() else kwargs)

    module.HfFileSystem.get_file = locked_get_file
    vars(module)["http_get"] = locked_http_get
    if has_xet := getattr(module, "is_xet_available", None):
        vars(module)["is_xet_available"] = lambda: has_xet() and not is_locked.get()


def patch_http(module: ModuleType, models: CurrentAnswers) -> None:
    """Patch `send` in the classes of httpx, because `huggingface_hub` replaces its clients."""
    httpx = getattr(module, "httpx2", None) or module.httpx
    send, send_async = httpx.Client.send, httpx.AsyncClient.send

    def responder(client: Any, request: Any, options: Arguments) -> Callable[[], Any] | None:
        if not models():
            return None
        from kernel_lock.hook.patches.hub_requests import responder_for

        return responder_for(httpx, client, request, models, stream=options.get("stream", False))

    @functools.wraps(send)
    def locked_send(client: Any, request: Any, **options: Any) -> Any:
        respond = responder(client, request, options)
        return (respond and respond()) or send(client, request, **options)

    @functools.wraps(send_async)
    async def locked_send_async(client: Any, request: Any, **options: Any) -> Any:
        from anyio.to_thread import run_sync  # An answer may have to wait for a fetch.

        respond = responder(client, request, options)
        response = respond and await run_sync(respond)
        return response or await send_async(client, request, **options)

    httpx.Client.send, httpx.AsyncClient.send = locked_send, locked_send_async


def _route(owner: Any, names: list[str], models: CurrentAnswers) -> None:
    """Send calls about models to the function of the same name in `hub_downloads`."""
    for name in names:
        if function := getattr(owner, name, None):  # Older releases lack some.
            try:
                replace_inside_decorator(function, functools.partial(_routed, name, models))
            except UnknownInternalsError:
                setattr(owner, name, _routed(name, models, function, is_known=False))


def _routed(
    name: str, models: CurrentAnswers, original: Original, is_known: bool = True
) -> Original:
    signature = inspect.signature(original)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if not models():
            return original(*args, **kwargs)
        call = arguments_by_name(signature, args, kwargs)
        if "cache_dir" in signature.parameters:
            _use_shared_cache(call)
        is_ours = call.get("library_name") == "kernel-lock"
        if is_ours or call.get("repo_type") not in (None, "model"):
            return original(**call)
        if not (answers := answers_for(models, str(call.get("repo_id")), call.get("revision"))):
            return original(**call)
        if not is_known:
            _refuse(answers, f"`{name}` is built in another way")
        from kernel_lock.hook.patches import hub_downloads

        return getattr(hub_downloads, name)(answers, original, call)

    return wrapper


def _use_shared_cache(call: Arguments) -> None:
    """Keep downloads out of the job's cache, which holds only links."""
    from huggingface_hub import constants

    call["cache_dir"] = shared_cache(str(call.get("cache_dir") or constants.HF_HUB_CACHE))


def _refuse(answers: Any, detail: str) -> NoReturn:
    with answers.reporter.refusals():
        raise KernelLockError(
            f"huggingface_hub has internals that kernel-lock doesn't recognise ({detail})",
            "upgrade kernel-lock, or install a release of huggingface_hub that it supports",
        )
