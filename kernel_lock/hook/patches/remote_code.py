"""Making the copies of a model's remote code match the locked files.

transformers and diffusers copy that code into HF_MODULES_CACHE and import it from there. They never
compare an existing copy with the file that it came from.
"""

import os
import posixpath
import sys
from importlib import invalidate_caches
from pathlib import Path
from types import ModuleType
from typing import Any

import huggingface_hub

from kernel_lock.errors import file_errors
from kernel_lock.hook.answers import Answers
from kernel_lock.hook.patches.hub_callers import CurrentAnswers
from kernel_lock.hook.patches.patcher import Arguments, Original, Patcher
from kernel_lock.store.snapshots import drop_bytecode
from kernel_lock.util.fs import replacing, set_aside


def patch_remote_code(module: ModuleType, models: CurrentAnswers) -> None:
    def get_cached_module_file(original: Original, call: Arguments) -> Any:
        copy = original(**call)
        if answers := models():
            with answers.reporter.refusals():
                _repair_copies(answers, module, call, copy)
        return copy

    package = sys.modules[module.__name__.partition(".")[0]]
    Patcher(package).wrap("get_cached_module_file", get_cached_module_file)


def _repair_copies(answers: Answers, library: ModuleType, call: Arguments, copy: str) -> None:
    """Replace each copy of this model's code that differs from the locked file."""
    name, revision = str(call["pretrained_model_name_or_path"]), call.get("revision")
    is_on_the_hub = not os.path.exists(name) and call.get("repo_type") in (None, "model")
    pin = answers.pin(name, getattr(revision, "resolved", revision)) if is_on_the_hub else None
    if pin is None:
        return
    first, subfolder = call["module_file"], call.get("subfolder") or ""
    root = Path(library.HF_MODULES_CACHE, copy.removesuffix(first))
    options: Arguments = {key: call.get(key) for key in ("subfolder", "cache_dir", "token")}
    present = [path.relative_to(root).as_posix() for path in root.rglob("*.py")]
    locked = [path for path in present if pin.blob(posixpath.join(subfolder, path))]
    # The library makes each folder a package with an empty file, which an import runs.
    markers = [path for path in present if posixpath.basename(path) == "__init__.py"]
    for path in markers:
        if (root / path).stat().st_size and path not in locked:
            replace_copy(Path(os.devnull), root / path)
    queue = [
        first,
        *(path for path in locked if (root / path).stat().st_size or path not in markers),
    ]
    for path in queue:
        source = Path(huggingface_hub.hf_hub_download(name, path, revision=pin.commit, **options))
        replace_copy(source, root / path)
        for imported in library.get_relative_imports(source):
            needed = posixpath.join(posixpath.dirname(path), f"{imported.replace('.', '/')}.py")
            if needed not in queue and pin.blob(posixpath.join(subfolder, needed)):
                queue.append(needed)


def replace_copy(source: Path, copy: Path) -> None:
    with file_errors(f"put the locked code in {copy}"):
        content = source.read_bytes()
        found = copy.read_bytes() if copy.is_file() else None
        if found == content:
            return
        if found and not content.startswith(found):  # Else another rank is still copying it.
            set_aside(copy, copy.parent, f"{copy.name}.kept", until_replaced=True)
        if copy.is_symlink():
            copy.unlink(missing_ok=True)
        copy.parent.mkdir(parents=True, exist_ok=True)
        with replacing(copy) as file:
            file.write(content)
        # Python would trust the old bytecode if the size and the second of writing agreed.
        drop_bytecode(copy, lambda: True)
    invalidate_caches()
