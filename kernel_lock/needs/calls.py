"""The places where Python code asks for a kernel."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from kernel_lock.errors import file_errors
from kernel_lock.lock.condition import BACKENDS, EVERYWHERE, Condition, Hardware, backend_of
from kernel_lock.lock.spec import is_repo
from kernel_lock.needs.constants import Module, NotConstantError, parse_python

LOADS = ("get_kernel", "has_kernel", "install_kernel", "LayerRepository", "FuncRepository")
_LOCKED_LOADS = (
    "get_locked_kernel",
    "load_kernel",
    "LockedLayerRepository",
    "LockedFuncRepository",
)
# These go through the tables of transformers.
_LAZY_LOAD = "lazy_load_kernel"
_ATTENTION_SETTERS = ("set_attn_implementation", "load_and_register_attn_kernel")
_COMPATIBLE = "_compatible_flash_implementations"
_PROBE = re.compile(r"is_flash_attn_(?:(\d)_)?available")
_OTHER_WORDS = (_LAZY_LOAD, *_ATTENTION_SETTERS, _COMPATIBLE, "kernels_fallback_ok")
_ATTENTION_ARGUMENT = re.compile(rb"attn_implementation *=[^=]")
ATTENTION_AT_RUN_TIME = "its attention is known only at run time, and may be a kernel"


@dataclass(frozen=True, kw_only=True)
class Call:
    file: str
    line: int
    kind: Literal["load", "lazy", "attention", "compatible", "unknown"]
    name: str
    """A repository; a name that transformers looks up; or why the request is `unknown`."""
    revision: str | None = None
    version: int | str | None = None
    keys: tuple[str, ...] = ()
    """Those under which the call stands in a dictionary, as code."""

    @property
    def location(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def when(self) -> Condition:
        """A mapping of layers names the device in a key, as `"cuda"` or `Device(type="cuda")`."""
        words = (word for key in self.keys for word in re.findall(r"'(\w+)'", key))
        hardware = [Hardware(name) for name in map(backend_of, words) if name in BACKENDS]
        return Condition.of(hardware) if hardware else EVERYWHERE


def find_calls(root: Path, files: Iterable[str], loads: Collection[str] = LOADS) -> list[Call]:
    """`loads` are the functions that take a repository, a revision and a version."""
    words = [word.encode() for word in (*loads, *_LOCKED_LOADS, *_OTHER_WORDS)]
    calls: list[Call] = []
    for file in files:
        with file_errors(f"read {root / file}"), suppress(FileNotFoundError):
            code = (root / file).read_bytes()
            if any(word in code for word in words) or _ATTENTION_ARGUMENT.search(code):
                calls += _calls_in(root, file, code, loads)
    return sorted(calls, key=lambda call: (call.file, call.line))


def _calls_in(root: Path, file: str, code: bytes, loads: Collection[str]) -> Iterator[Call]:
    tree = parse_python(code)
    if tree is None:
        yield Call(file=file, line=1, kind="unknown", name="this is not valid Python here")
        return
    module = Module(root / file, tree)
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            place = Call(file=file, line=node.lineno, kind="unknown", name="")
            yield from _requests(module, node, place, loads)
        elif isinstance(node, ast.Name | ast.Attribute) and _is_passed_on(module, node, loads):
            yield Call(
                file=file, line=node.lineno, kind="unknown", name="it is called from elsewhere"
            )
        elif isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == _COMPATIBLE:
            for name in _known(module, node.value) or ():
                yield Call(file=file, line=node.lineno, kind="compatible", name=name)


def _requests(
    module: Module, node: ast.Call, place: Call, loads: Collection[str]
) -> Iterator[Call]:
    origin = module.origin(node.func)
    function = origin.rpartition(".")[2]
    keywords = {keyword.arg: keyword.value for keyword in node.keywords}
    first = next(iter(node.args), keywords.get("repo_id"))
    # Other libraries have a `get_kernel` too.
    is_upstreams = _is_upstreams(origin) or not keywords.keys().isdisjoint({"version", "revision"})
    if function in loads:
        repos, is_all = module.choices(first) if first else ([], False)
        if is_all and all(isinstance(repo, str) and is_repo(repo) for repo in repos):
            yield from (_load(module, node, replace(place, kind="load", name=r)) for r in repos)
        elif is_upstreams:
            yield replace(place, name="its repository is known only at run time")
    elif function in _LOCKED_LOADS and is_upstreams:
        yield replace(place, name="it reads the JSON lock of `kernels`, which `import` converts")
    elif function == _LAZY_LOAD and isinstance(name := _known(module, first), str):
        yield replace(place, kind="lazy", name=name)
    elif (probe := _PROBE.fullmatch(function)) and _known(
        module, keywords.get("kernels_fallback_ok")
    ):
        for number in probe[1] or "234":
            yield replace(place, kind="attention", name=f"flash_attention_{number}")
    attention = first if function in _ATTENTION_SETTERS else keywords.get("attn_implementation")
    names, is_all = module.choices(attention) if attention else ([], True)
    for name in names:
        if isinstance(name, str) and ("/" in name or "flash" in name):
            yield replace(place, kind="attention", name=name)
    if not is_all:
        yield replace(place, name=ATTENTION_AT_RUN_TIME)


def _is_upstreams(origin: str) -> bool:
    return origin.startswith("kernels.") or ".hub_kernels." in origin


def _is_passed_on(module: Module, node: ast.expr, loads: Collection[str]) -> bool:
    """As in `partial(get_kernel, ...)`. A class is more likely named as a type."""
    origin, parent = module.origin(node), next(module.ancestors(node))
    function = origin.rpartition(".")[2]
    is_value = isinstance(parent, ast.Assign) or (
        isinstance(parent, ast.Call) and node is not parent.func
    )
    return is_value and function in loads and function.islower() and _is_upstreams(origin)


def _load(module: Module, node: ast.Call, call: Call) -> Call:
    arguments: dict[str | None, ast.expr] = {
        **dict(zip(("revision", "version"), node.args[1:], strict=False)),
        **{keyword.arg: keyword.value for keyword in node.keywords},
    }
    with suppress(NotConstantError):
        revision, version = (
            module.value(arguments[name]) if name in arguments else None
            for name in ("revision", "version")
        )
        may_be_unpacked = None in arguments and revision is None and version is None
        if not may_be_unpacked:
            return replace(call, revision=revision, version=version, keys=_keys(module, node))
    return replace(
        call, kind="unknown", name=f"the version of {call.name} is known only at run time"
    )


def _keys(module: Module, node: ast.AST) -> tuple[str, ...]:
    inside = {node, *module.ancestors(node)}
    return tuple(
        ast.unparse(key)
        for each in module.ancestors(node)
        if isinstance(each, ast.Dict)
        for key, value in zip(each.keys, each.values, strict=True)
        if key and value in inside
    )


def _known(module: Module, node: ast.expr | None) -> Any:
    try:
        return node and module.value(node)
    except NotConstantError:
        return None
