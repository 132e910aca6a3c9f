"""Calls in Python code that read a model-type repository, or pass the lock by."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from kernel_lock.audit.documents import Document
from kernel_lock.audit.references import KnownKernels
from kernel_lock.findings import Finding
from kernel_lock.lock.spec import is_repo
from kernel_lock.needs.calls import LOADS
from kernel_lock.needs.constants import Module, NotConstantError
from kernel_lock.targets import releases

_DOWNLOADS = ("snapshot_download", "hf_hub_download")
_AT_RUN_TIME = object()


@dataclass(frozen=True)
class Call:
    node: ast.Call
    function: str
    repo: str | None
    """`None` if it is known only at run time."""
    keywords: dict[str | None, object]
    """Those that are not `None`. The key `None` stands for `**options` that can't be read."""


def kernels_named(calls: list[Call]) -> Iterator[str]:
    return (call.repo for call in calls if call.repo and call.function in LOADS)


def audit_calls(document: Document, calls: list[Call], kernels: KnownKernels) -> Iterator[Finding]:
    for call in calls:
        repo_type = call.keywords.get(
            "repo_type", _AT_RUN_TIME if None in call.keywords else "model"
        )
        if call.function in LOADS:
            yield from _unversioned(document, call)
        elif repo_type == "kernel":
            yield _unlocked_download(document, call)
        elif (
            repo_type == "model"
            and call.repo
            and kernels.includes(call.repo, ast.unparse(call.node))
        ):
            yield document.finding(
                call.node.lineno,
                "legacy-download",
                f"`{call.function}` reads {call.repo} from a model-type repository",
                'use `get_kernel`, or pass `repo_type="kernel"`',
            )


def note_if_unparsed(document: Document) -> Iterator[Finding]:
    if _may_call(document) and document.module is None:
        message = "calls were not audited: this is not valid Python for our interpreter"
        yield document.finding(1, "unreadable", message, "audit it with the job's Python", "note")


def _may_call(document: Document) -> bool:
    return document.is_python and any(name in document.text for name in (*LOADS, *_DOWNLOADS))


def _unversioned(document: Document, call: Call) -> Iterator[Finding]:
    # Old releases take the revision as the second argument.
    if len(call.node.args) < 2 and not {"version", "revision"} & call.keywords.keys():
        is_sure = None not in call.keywords
        yield document.finding(
            call.node.lineno,
            "unversioned-call",
            f"`{call.function}` names no version or revision"
            f"{'' if is_sure else ', unless its `**` argument does'}; "
            f"kernels {releases.NEEDS_A_REF} refuse that",
            f"pass `version=N`; `kernel-lock add {call.repo or 'org/name'}` locks the newest N "
            "and shows it",
            "problem" if is_sure else "note",
        )


def _unlocked_download(document: Document, call: Call) -> Finding:
    return document.finding(
        call.node.lineno,
        "unlocked-download",
        f"`{call.function}` fetches {call.repo or 'a kernel'} past the lock",
        "load it with `get_kernel`, or fetch it with `kernel-lock sync`",
        "problem" if "get_local_kernel" in document.text else "note",
    )


def find_calls(document: Document) -> list[Call]:
    module = document.module if _may_call(document) else None
    calls = []
    for node in ast.walk(module.tree) if module else ():
        if not (module and isinstance(node, ast.Call)):
            continue
        origin = module.origin(node.func)
        function = origin.rpartition(".")[2]
        if function in (*LOADS, *_DOWNLOADS):
            keywords = _keywords(module, node)
            first = _value(module, node.args[0]) if node.args else keywords.get("repo_id")
            repo = first if isinstance(first, str) and is_repo(first) else None
            # Other libraries have a `get_kernel` too.
            if repo or origin.startswith("kernels.") or function in _DOWNLOADS:
                calls.append(Call(node, function, repo, keywords))
    return calls


def _keywords(module: Module, node: ast.Call) -> dict[str | None, object]:
    keywords: dict[str | None, object] = {}
    for keyword in node.keywords:
        value = _value(module, keyword.value)
        is_literal = keyword.arg is None and isinstance(keyword.value, ast.Dict)
        keywords |= value if is_literal and isinstance(value, dict) else {keyword.arg: value}
    return {name: value for name, value in keywords.items() if value is not None}


def _value(module: Module, node: ast.expr) -> object:
    with suppress(NotConstantError):
        return module.value(node)
    return _AT_RUN_TIME
