"""Patches for the places where a library or server doesn't ask what the lock could answer."""

import posixpath
import sys
from types import ModuleType
from typing import Any

from kernel_lock.hook.fetching import DownloadOptions
from kernel_lock.hook.patches.hub_callers import CurrentAnswers
from kernel_lock.hook.patches.patcher import Arguments, Original, Patcher


def patch_hub_helpers(module: ModuleType, models: CurrentAnswers) -> None:
    """Make `has_file` and `list_repo_templates` of transformers answer from the lock.

    Offline they would look on disk, where a file that is not cached seems not to exist.
    """

    def has_file(original: Original, call: Arguments) -> Any:
        if _pin(models, call.get("path_or_repo"), call):
            call["local_files_only"] = False
        return original(**call)

    def list_repo_templates(original: Original, call: Arguments) -> Any:
        if not (pin := _pin(models, call.get("repo_id"), call)):
            return original(**call)
        paths = map(posixpath.split, pin.all_files)
        names = (name for folder, name in paths if folder == module.CHAT_TEMPLATE_DIR)
        return [name.removesuffix(".jinja") for name in names if name.endswith(".jinja")]

    patcher = Patcher(sys.modules["transformers"])
    patcher.wrap("has_file", has_file)
    patcher.wrap("list_repo_templates", list_repo_templates)


def patch_pipelines(module: ModuleType, models: CurrentAnswers) -> None:
    """Let `pipeline` look up a model's task offline too, since the lock knows it."""
    if is_offline_mode := getattr(module, "is_offline_mode", None):
        vars(module)["is_offline_mode"] = lambda: is_offline_mode() and not models()


def patch_conversion(module: ModuleType, models: CurrentAnswers) -> None:
    """Stop the search for a pull request with a converted copy of locked `.bin` weights."""

    def find_pull_request(original: Original, call: Arguments) -> Any:
        name, answers = str(call.get("model_id")), models()
        if answers and answers.any_pin(name):
            raise OSError(f"{name} has no safetensors weights at its locked commit")
        return original(**call)

    Patcher(module).wrap("get_conversion_pr_reference", find_pull_request)


def patch_peft(module: ModuleType, models: CurrentAnswers) -> None:
    """Let PEFT find a base's configuration, by which it learns that embeddings were resized."""

    def file_exists(original: Original, call: Arguments) -> Any:
        pin = _pin(models, call["repo_id"], call)
        return pin.blob(call["filename"]) is not None if pin else original(**call)

    Patcher(sys.modules["peft"]).wrap("check_file_exists_on_hf_hub", file_exists)


def patch_lora_names(module: ModuleType, models: CurrentAnswers) -> None:
    """Let diffusers choose a LoRA's file from the listing. Offline, it would demand a name."""
    vars(module)["HF_HUB_OFFLINE"] = False


def patch_sglang(module: ModuleType, models: CurrentAnswers) -> None:
    """Keep SGLang from following a locked model's refs in its `--download-dir`."""

    def find_snapshot(original: Original, call: Arguments) -> Any:
        answers = models()
        if answers and answers.pin(call["model_name_or_path"], call.get("revision")):
            call["cache_dir"] = None  # It then looks in the job's cache alone.
        return original(**call)

    parameters = {"model_name_or_path", "cache_dir"}
    Patcher(module).wrap("_find_local_hf_snapshot_dir_unlocked", find_snapshot, parameters)


def patch_vllm(module: ModuleType, models: CurrentAnswers) -> None:
    """Let vLLM prefer the copy of the weights in Mistral's format only if the job can get it.

    Otherwise it takes the copy that is carried, as stock does offline.
    """

    def list_files(original: Original, call: Arguments) -> Any:
        paths, answers = original(**call), models()
        pin = answers and answers.pin(str(call["model_name_or_path"]), call.get("revision"))
        if not pin:
            return paths
        out_of_reach = pin.excluded if DownloadOptions().reaches_hub else pin.other_files
        return [path for path in paths if not (path in out_of_reach and "consolidated" in path)]

    Patcher(module).wrap("list_filtered_repo_files", list_files, {"model_name_or_path"})


def _pin(models: CurrentAnswers, name: object, call: Arguments) -> Any:
    answers = models()
    return answers and answers.pin(str(name), call.get("revision"))
