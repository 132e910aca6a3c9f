"""Legacy calls in Python code."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from kernel_lock.doctor.references import KnownKernels
from kernel_lock.doctor.sources import Source
from kernel_lock.findings import Finding
from kernel_lock.lock.spec import is_repo

_LOADS = ("get_kernel", "has_kernel", "install_kernel", "LayerRepository", "FuncRepository")
_DOWNLOADS = ("snapshot_download", "hf_hub_download")


@dataclass(frozen=True)
class _Call:
    node: ast.Call
    function: str
    repo: str | None
    """`None` if it is known only at run time."""
    keywords: dict[str | None, ast.expr]
    """Those that are not a literal `None`. The key `None` stands for `**options`."""


def kernels_named(source: Source) -> Iterator[str]:
    return (call.repo for call in _calls(source) if call.repo and call.function in _LOADS)


def audit_calls(source: Source, kernels: KnownKernels) -> Iterator[Finding]:
    if source.is_python and any(name in source.text for name in _LOADS) and source.tree is None:
        message = "calls were not audited: this is not valid Python for our interpreter"
        yield source.finding(
            1, "unreadable", message, "run the audit with the job's Python", "note"
        )
    for call in _calls(source):
        if None in call.keywords:
            continue
        if call.function in _LOADS:
            yield from _unversioned(source, call)
        elif call.repo and kernels.includes(call.repo, ast.unparse(call.node)):
            repo_type = call.keywords.get("repo_type", ast.Constant("model"))
            if isinstance(repo_type, ast.Constant) and repo_type.value == "model":
                yield source.finding(
                    call.node.lineno,
                    "legacy-download",
                    f"`{call.function}` reads {call.repo} from a model-type repository",
                    'pass `repo_type="kernel"`',
                )


def _unversioned(source: Source, call: _Call) -> Iterator[Finding]:
    # Old releases take the revision as the second argument.
    if len(call.node.args) < 2 and not {"version", "revision"} & call.keywords.keys():
        name = call.repo or "org/name"
        yield source.finding(
            call.node.lineno,
            "unversioned-call",
            f"`{call.function}` names no version or revision, which kernels 0.15 and later refuse",
            f"pass `version=N`; `kernel-lock add {name}` locks the newest N and shows it",
        )


def _calls(source: Source) -> Iterator[_Call]:
    if source.tree is None:
        return
    nodes = list(ast.walk(source.tree))
    imports = dict(_imports(nodes))
    constants = {
        ast.unparse(target): node.value
        for node in nodes
        if isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(node.value, ast.Constant)
        for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
    }
    for node in nodes:
        if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Name | ast.Attribute):
            continue
        head, dot, rest = ast.unparse(node.func).partition(".")
        origin = f"{imports.get(head, head)}{dot}{rest}"
        function = origin.rpartition(".")[2]
        if function not in (*_LOADS, *_DOWNLOADS):
            continue
        keywords = {k.arg: k.value for k in node.keywords if ast.unparse(k.value) != "None"}
        first = node.args[0] if node.args else keywords.get("repo_id")
        value = getattr(first and constants.get(ast.unparse(first), first), "value", None)
        repo = value if isinstance(value, str) and is_repo(value) else None
        # Other libraries have a `get_kernel` too.
        if repo or origin.startswith("kernels."):
            yield _Call(node, function, repo, keywords)


def _imports(nodes: list[ast.AST]) -> Iterator[tuple[str, str]]:
    """Each imported name, and what it stands for."""
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from ((alias.asname or alias.name, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            yield from ((each.asname or each.name, f"{module}.{each.name}") for each in node.names)
