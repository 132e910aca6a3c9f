"""The kernels that an installed library can ask for, from its own tables and source."""

import ast
import importlib.metadata
import importlib.util
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Record = dict[str, Any]

_QUOTED_REPO = re.compile(r"""["']([\w.-]+/[\w.-]+)["']""")
_ATTENTION_TABLES = re.compile(
    r"(?:FLASH_ATTN_KERNEL_(?:FALLBACK|VERSIONS)|_compatible_flash_implementations)"
    r"[^=\n]* = (\{.*?\n\}|\[.*?\])",
    re.DOTALL,
)
_LAYER_USE = re.compile(r"""use_kernel_\w+_from_hub\w*\(\s*["'](\w+)["']""")
# These hand on what their callers ask for, and the tables cover those.
_RELAYS = ("hub_kernels.py", "attention_dispatch.py", "import_utils.py", "testing_utils.py")


def report(library: str) -> Record | None:
    found = importlib.util.find_spec(library)
    if found is None or found.origin is None:
        return None
    try:
        importlib.import_module(library)
    except Exception as error:
        return {"broken": str(error).strip().partition("\n")[0]}
    root = Path(found.origin).parent
    sources = {
        path.relative_to(root).as_posix(): text
        for path in sorted(root.rglob("*.py"))
        if not path.name.startswith("modular_")  # Each generates a `modeling_` file.
        and ("kernel" in (text := path.read_text(encoding="utf-8")) or "_flash_impl" in text)
    }
    facts = {
        "version": importlib.metadata.version(library),
        "kernels": next(
            (each.version for each in importlib.metadata.distributions(name="kernels")), None
        ),
    }
    if library == "diffusers":
        return {**facts, "records": [*_calls(sources), *_diffusers()]}
    return {
        **facts,
        "records": [*_calls(sources), *_transformers(sources)],
        "attention_fallbacks": _attention_fallbacks(sources["modeling_flash_attention_utils.py"]),
        "attention_version": _attention_version("any/repository"),
    }


def _attention_fallbacks(source: str) -> dict[str, list[str]]:
    """From the source, because the table in memory has only this hardware's choices."""
    return {
        ast.literal_eval(key): _QUOTED_REPO.findall(ast.unparse(value))
        for node in ast.parse(source).body
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Dict)
        if ast.unparse(node.targets[0]) == "FLASH_ATTN_KERNEL_FALLBACK"
        for key, value in zip(node.value.keys, node.value.values, strict=True)
        if key
    }


def _attention_version(repo: str) -> Any:
    from transformers.integrations import hub_kernels

    version_of = getattr(hub_kernels, "get_attn_kernel_version", None)
    return version_of and version_of(repo)


def _transformers(sources: dict[str, str]) -> Iterator[Record]:
    from transformers.integrations import hub_kernels

    for name, entry in hub_kernels._HUB_KERNEL_MAPPING.items():
        call = re.compile(rf"""lazy_load_kernel\(\s*["']{re.escape(name)}["']""")
        for file in [file for file, text in sources.items() if call.search(text)] or [""]:
            yield _record(
                "call", file, entry["repo_id"], entry.get("revision"), entry.get("version")
            )

    for file, text in sources.items():
        for repo in _QUOTED_REPO.findall(" ".join(_ATTENTION_TABLES.findall(text))):
            yield _record("attention", file, repo, None, _attention_version(repo))

    build_table = getattr(hub_kernels, "get_kernel_mapping_transformers", None)
    layers = build_table() if build_table else getattr(hub_kernels, "_KERNEL_MAPPING", None)
    if layers is None:
        yield {"skipped": "the table of layers", "why": "it needs a `kernels` that it accepts"}
    users = [(file, name) for file, text in sources.items() for name in _LAYER_USE.findall(text)]
    for name, choices in (layers or {}).items():
        for layer in _leaves(choices):
            for file in [file for file, used in users if used == name] or [""]:
                yield _record("layer", file, layer._repo_id, layer._revision, layer._version)


def _diffusers() -> Iterator[Record]:
    from diffusers.models import attention_dispatch

    for entry in attention_dispatch._HUB_KERNELS_REGISTRY.values():
        yield _record("attention", "", entry.repo_id, entry.revision, entry.version)


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        for child in value.values():
            yield from _leaves(child)
    else:
        yield value


def _calls(sources: dict[str, str]) -> Iterator[Record]:
    for file, text in sources.items():
        if "get_kernel(" not in text or file.endswith(_RELAYS):
            continue
        nodes = list(ast.walk(ast.parse(text)))
        constants = {
            ast.unparse(node.targets[0]): node.value
            for node in nodes
            if isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant)
        }
        for node in nodes:
            if isinstance(node, ast.Call) and ast.unparse(node.func) == "get_kernel" and node.args:
                named = {keyword.arg: keyword.value for keyword in node.keywords}
                parts = [node.args[0], named.get("revision"), named.get("version")]
                try:
                    values = [
                        p and ast.literal_eval(constants.get(ast.unparse(p), p)) for p in parts
                    ]
                except ValueError:
                    why = "its repository is known only at run time; `run --record` finds it"
                    yield {"skipped": f"the call at {file}:{node.lineno}", "why": why, "file": file}
                else:
                    yield _record("call", file, *values)


def _record(kind: str, file: str, *request: object) -> Record:
    return {"kind": kind, "file": file, "request": request}
