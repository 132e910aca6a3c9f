"""The callers of `huggingface_hub` that the lock leaves alone: uploads, and the `hf` command."""

from __future__ import annotations

import os
import sys
import traceback
from types import FrameType
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from kernel_lock.hook.answers import Answers

_DOWNLOAD_COMMAND = "huggingface_hub.cli.download"
_UPLOAD_MODULES = (
    "huggingface_hub._commit_",
    "huggingface_hub._tensorboard_logger",
    "huggingface_hub._upload_",
)
_LIBRARIES = (
    "datasets",
    "diffusers",
    "huggingface_hub",
    "peft",
    "sentence_transformers",
    "timm",
    "transformers",
)
# Functions that read the repository that they write to: its model card, its listing or its head.
_UPLOAD_FUNCTIONS = (
    "create_and_tag_model_card",
    "create_branch",
    "create_commit",
    "create_repo",
    "delete_",
    "load_or_create_model_card",
    "metadata_update",
    "preupload_",
    "push_to_",
    "upload_",
)


class CurrentAnswers(Protocol):
    def __call__(self, repo_type: str = "model", /) -> Answers | None:
        """Return the lock's answers about a type of repository, or `None` while it holds none."""


def answers_for(
    current: CurrentAnswers, repo_type: str | None, name: str, revision: str | None = None
) -> Answers | None:
    """Return the lock's answers for a request about a repository, or `None` to run stock."""
    if (answers := current(repo_type or "model")) is None:
        return None
    if repo_type == "space" and not answers.pin(name, revision):  # Most Spaces are no metrics.
        return None
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    if is_hf_command():
        is_download = any(_module_of(frame) == _DOWNLOAD_COMMAND for frame in frames)
        return answers if is_download and answers.pin(name, revision) else None
    return None if any(_is_an_upload(frame, name) for frame in frames) else answers


def any_answers(current: CurrentAnswers) -> Answers | None:
    return current("model") or current("dataset") or current("space")


def is_hf_command() -> bool:
    program = os.path.basename(sys.argv[0]) if sys.argv else ""
    is_named = program == "hf" or "huggingface_hub.cli.hf" in sys.orig_argv[:3]
    return is_named and "huggingface_hub.cli" in sys.modules


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_an_upload(frame: FrameType, name: str) -> bool:
    module = _module_of(frame)
    return module.startswith(_UPLOAD_MODULES) or (
        frame.f_code.co_name.startswith(_UPLOAD_FUNCTIONS)
        and module.partition(".")[0] in _LIBRARIES
        # Saving a model for an upload can read another one, such as an adapter's base.
        and any(isinstance(value, str) and value == name for value in frame.f_locals.values())
    )
