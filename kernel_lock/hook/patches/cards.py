"""Keeping a card that was read from the lock from overwriting a newer one on the Hub."""

import functools
import os
from types import ModuleType
from typing import Any

from kernel_lock.errors import KernelLockError
from kernel_lock.hook.patches.hub_callers import CurrentAnswers, answers_for
from kernel_lock.hook.patches.patcher import Arguments, Original, Patcher
from kernel_lock.version import __version__

_CARD = "README.md"


def patch_cards(module: ModuleType, current: CurrentAnswers) -> None:
    load = module.RepoCard.load.__func__

    @functools.wraps(load)
    def locked_load(
        cls: Any, repo_id_or_path: Any, repo_type: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        card, name = load(cls, repo_id_or_path, repo_type, *args, **kwargs), str(repo_id_or_path)
        answers = not os.path.isfile(name) and answers_for(
            current, repo_type or cls.repo_type, name
        )
        if answers and (pin := answers.pin(name, None)) and (blob := pin.blob(_CARD)):
            card._kernel_lock_origin = name.lower(), pin.repo_type, blob.digest
        return card

    module.RepoCard.load = classmethod(locked_load)
    Patcher(module.RepoCard).wrap("push_to_hub", _push_unless_outdated)


def _push_unless_outdated(original: Original, call: Arguments) -> Any:
    from huggingface_hub import HfApi

    name, repo_type, digest = getattr(call["self"], "_kernel_lock_origin", (None, None, None))
    if name == call["repo_id"].lower() and not call.get("create_pr"):
        # Under our own name, the question goes past the lock to the Hub.
        api = HfApi(
            token=call.get("token"), library_name="kernel-lock", library_version=__version__
        )
        found = api.get_paths_info(
            call["repo_id"], _CARD, repo_type=repo_type, revision=call.get("revision")
        )
        if any(getattr(each, "blob_id", digest) != digest for each in found):
            raise KernelLockError(
                f"this card is an edit of the locked one, and {name} has a newer one, "
                "which pushing it would undo",
                "use `huggingface_hub.metadata_update`, or edit the card with KERNEL_LOCK=off",
            )
    return original(**call)
