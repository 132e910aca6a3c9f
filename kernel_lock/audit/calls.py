"""Legacy calls in Python code."""

import ast
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from kernel_lock.audit.documents import Document
from kernel_lock.audit.references import KnownKernels
from kernel_lock.findings import Finding
from kernel_lock.lock.spec import is_repo
from kernel_lock.targets import releases

_LOADS = ("get_kernel", "has_kernel", "install_kernel", "LayerRepository", "FuncRepository")
_DOWNLOADS = ("snapshot_download", "hf_hub_download")


@dataclass(frozen=True)
class Call:
    node: ast.Call
    function: str
    repo: str | None
    """`None` if it is known only at run time."""
    keywords: dict[str | None, ast.expr]
    """Those that are not a literal `None`. The key `None` stands for `**options`."""


def kernels_named(calls: list[Call]) -> Iterator[str]:
    return (call.repo for call in calls if call.repo and call.function in _LOADS)


def audit_calls(document: Document, calls: list[Call], kernels: KnownKernels) -> Iterator[Finding]:
    for call in calls:
        if None in call.keywords:
            continue
        if call.function in _LOADS:
            yield from _unversioned(document, call)
        elif call.repo and kernels.includes(call.repo, document.text_of(call.node)):
            repo_type = call.keywords.get("repo_type", ast.Constant("model"))
            if isinstance(repo_type, ast.Constant) and repo_type.value == "model":
                yield document.finding(
                    call.node.lineno,
                    "legacy-download",
                    f"`{call.function}` reads {call.repo} from a model-type repository",
                    'pass `repo_type="kernel"`',
                )


def note_if_unparsed(document: Document) -> Iterator[Finding]:
    if _may_call(document) and document.tree is None:
        message = "calls were not audited: this is not valid Python for our interpreter"
        yield document.finding(1, "unreadable", message, "audit it with the job's Python", "note")


def _may_call(document: Document) -> bool:
    return document.is_python and any(name in document.text for name in (*_LOADS, *_DOWNLOADS))


def _unversioned(document: Document, call: Call) -> Iterator[Finding]:
    # Old releases take the revision as the second argument.
    if len(call.node.args) < 2 and not {"version", "revision"} & call.keywords.keys():
        name = call.repo or "org/name"
        yield document.finding(
            call.node.lineno,
            "unversioned-call",
            f"`{call.function}` names no version or revision, "
            f"which kernels {releases.NEEDS_A_REF} refuse",
            f"pass `version=N`; `kernel-lock add {name}` locks the newest N and shows it",
        )


def find_calls(document: Document) -> list[Call]:
    nodes = list(ast.walk(document.tree)) if _may_call(document) and document.tree else []
    imports, constants = dict(_imports(nodes)), _constants(nodes)
    calls = []
    for node in nodes:
        if not isinstance(node, ast.Call):
            continue
        head, *rest = _dotted(node.func)
        origin = ".".join([imports.get(head, head), *rest])
        function = origin.rpartition(".")[2]
        if function not in (*_LOADS, *_DOWNLOADS):
            continue
        keywords = {
            k.arg: k.value for k in node.keywords if getattr(k.value, "value", k) is not None
        }
        first = node.args[0] if node.args else keywords.get("repo_id")
        value = (
            constants.get(first.id)
            if isinstance(first, ast.Name)
            else getattr(first, "value", None)
        )
        repo = value if isinstance(value, str) and is_repo(value) else None
        # Other libraries have a `get_kernel` too.
        if repo or origin.startswith("kernels."):
            calls.append(Call(node, function, repo, keywords))
    return calls


def _dotted(node: ast.expr) -> list[str]:
    attributes: list[str] = []
    while isinstance(node, ast.Attribute):
        attributes.insert(0, node.attr)
        node = node.value
    return [node.id if isinstance(node, ast.Name) else "", *attributes]


def _constants(nodes: list[ast.AST]) -> dict[str, object]:
    """The names that are bound just once in the whole file, so that scope can't matter."""
    bindings = Counter(
        node.arg if isinstance(node, ast.arg) else node.id
        for node in nodes
        if isinstance(node, ast.arg)
        or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    )
    return {
        target.id: node.value.value
        for node in nodes
        if isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(node.value, ast.Constant)
        for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
        if isinstance(target, ast.Name) and bindings[target.id] == 1
    }


def _imports(nodes: list[ast.AST]) -> Iterator[tuple[str, str]]:
    """Each imported name, and what it stands for."""
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from ((alias.asname or alias.name, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            yield from ((each.asname or each.name, f"{module}.{each.name}") for each in node.names)
