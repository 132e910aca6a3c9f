"""Routing the calls and requests of `huggingface_hub` to the lock.

The patches go in whether or not the lock holds more than kernels, since it may gain that while a
notebook runs. Until then they pass everything on. They run while `huggingface_hub` is still being
imported, so they import the code that answers only when called.
"""

import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

from kernel_lock.hook.patches.hub_callers import CurrentAnswers, answers_for, any_answers
from kernel_lock.hook.patches.patcher import (
    Arguments,
    Original,
    UnknownInternalsError,
    arguments_by_name,
    refuse_unknown,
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


def check_layout(package: ModuleType, current: CurrentAnswers) -> None:
    exports = getattr(package, "_SUBMOD_ATTRS", {})
    for name, module in _ESSENTIAL.items():
        if name not in exports.get(module, ()) and (answers := any_answers(current)):
            refuse_unknown(answers, "huggingface_hub", f"`{name}` is not in `{module}`")


def patch_file_download(module: ModuleType, current: CurrentAnswers) -> None:
    _route(module, ["hf_hub_download", "hf_hub_url", "try_to_load_from_cache"], current)


def patch_snapshot_download(module: ModuleType, current: CurrentAnswers) -> None:
    _route(module, ["snapshot_download", "get_cached_repo_tree"], current)


def patch_api(module: ModuleType, current: CurrentAnswers) -> None:
    _route(module.HfApi, ["resolve_revision", "list_repo_files"], current)


def patch_xet(module: ModuleType, current: CurrentAnswers) -> None:
    _route(module, ["xet_connection_info_refresh_url"], current)


def patch_http(module: ModuleType, current: CurrentAnswers) -> None:
    """Patch `send` in the classes of httpx, because `huggingface_hub` replaces its clients."""
    httpx = getattr(module, "httpx2", None) or module.httpx
    send, send_async = httpx.Client.send, httpx.AsyncClient.send

    def responder(client: Any, request: Any, options: Arguments) -> Callable[[], Any] | None:
        if not any_answers(current):
            return None
        from kernel_lock.hook.patches.hub_requests import responder_for

        return responder_for(httpx, client, request, current, stream=options.get("stream", False))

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


def _route(owner: Any, names: list[str], current: CurrentAnswers) -> None:
    """Send the calls that the lock answers to the function of the same name in `hub_downloads`."""
    for name in names:
        if function := getattr(owner, name, None):  # Older releases lack some.
            try:
                replace_inside_decorator(function, functools.partial(_routed, name, current))
            except UnknownInternalsError:
                setattr(owner, name, _routed(name, current, function, is_known=False))


def _routed(
    name: str, current: CurrentAnswers, original: Original, is_known: bool = True
) -> Original:
    signature = inspect.signature(original)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if not any_answers(current):
            return original(*args, **kwargs)
        call = arguments_by_name(signature, args, kwargs)
        if "cache_dir" in signature.parameters:
            _use_shared_cache(call)
        asked = call.get("repo_type"), str(call.get("repo_id")), call.get("revision")
        is_ours = call.get("library_name") == "kernel-lock"
        if is_ours or not (answers := answers_for(current, *asked)):
            return original(**call)
        if not is_known:
            refuse_unknown(answers, "huggingface_hub", f"`{name}` is built in another way")
        from kernel_lock.hook.patches import hub_downloads

        return getattr(hub_downloads, name)(answers, original, call)

    return wrapper


def _use_shared_cache(call: Arguments) -> None:
    """Keep downloads out of the job's cache, which holds only links."""
    from huggingface_hub import constants

    call["cache_dir"] = shared_cache(str(call.get("cache_dir") or constants.HF_HUB_CACHE))
