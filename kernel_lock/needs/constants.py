"""The values of simple constants in Python code, found without running it."""

import ast
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

_Scope = ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_Binding = ast.expr | ast.ClassDef | ast.alias | None
"""`None` binds a name to what only a run can tell, as a parameter does."""


class NotConstantError(Exception):
    """Only running the code would tell."""


def parse_python(code: str | bytes) -> ast.Module | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Their escape sequences are not our business.
            return ast.parse(code)
    except (SyntaxError, ValueError, RecursionError):
        return None


class Module:
    """A parsed file. A name is a constant if its scope binds it once, to a constant."""

    def __init__(self, path: Path, tree: ast.Module) -> None:
        self.path = path
        self.tree = tree

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self._parents:
            node = self._parents[node]
            yield node

    def origin(self, node: ast.expr) -> str:
        """The dotted name that `node` stands for, through any import."""
        if isinstance(node, ast.Attribute):
            return f"{self.origin(node.value)}.{node.attr}"
        return self._imports.get(node.id, node.id) if isinstance(node, ast.Name) else ""

    def value(self, node: ast.expr) -> Any:
        """Raises `NotConstantError`."""
        try:
            return self._value(node)
        except (RecursionError, LookupError, TypeError, OSError):
            raise NotConstantError from None

    def choices(self, node: ast.expr, seen: Collection[ast.expr] = ()) -> tuple[list[Any], bool]:
        """The constants that it may be, as after `if` and `else`, and whether those are all."""
        with suppress(NotConstantError):
            return [self.value(node)], True
        options: Sequence[_Binding] = [None]
        if isinstance(node, ast.IfExp):
            options = [node.body, node.orelse]
        elif isinstance(node, ast.Name):
            options = self._bindings.get((self._start_of(node)[0], node.id), options)
        plain = [each for each in options if isinstance(each, ast.expr) and each not in seen]
        found = [self.choices(each, {*seen, node}) for each in plain]
        is_all = len(plain) == len(options) and all(is_all for _, is_all in found)
        return [value for values, _ in found for value in values], is_all

    def _value(self, node: ast.expr | None) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.List(items) | ast.Tuple(items):
                return [*map(self._value, items)]
            case ast.Dict(keys, values):
                return dict(zip(map(self._value, keys), map(self._value, values), strict=True))
            case ast.Subscript(container, key):
                return self._value(container)[self._value(key)]
            case ast.BinOp(left, ast.Add(), right):
                return self._value(left) + self._value(right)
            case ast.JoinedStr(parts):
                return "".join(str(self._value(part)) for part in parts)
            case ast.FormattedValue(inner, -1, None):
                return self._value(inner)
            case ast.Name() | ast.Attribute():
                return self._named(*self._start_of(node))
        raise NotConstantError

    def _start_of(self, node: ast.expr) -> tuple[ast.AST | None, list[str]]:
        """The scope in which a dotted name starts, and its parts."""
        first, *rest = ast.unparse(node).split(".")
        if first in ("self", "cls") and rest:
            owners = [scope for scope, name in self._bindings if name == rest[0]]
            may_be_overridden = sum(isinstance(each, ast.ClassDef) for each in owners) > 1
            return None if may_be_overridden else self._class_around(node), rest
        scopes = [each for each in self.ancestors(node) if isinstance(each, _Scope)]
        # A function doesn't see the names of the class around it.
        visible = (
            each for each in scopes if each is scopes[0] or not isinstance(each, ast.ClassDef)
        )
        return next((each for each in visible if (each, first) in self._bindings), None), [
            first,
            *rest,
        ]

    def _named(self, scope: ast.AST | None, names: list[str]) -> Any:
        first, *rest = names
        match self._bindings.get((scope, first)):
            case [ast.expr() as expression] if not rest:
                return self._value(expression)
            case [ast.ClassDef() as definition] if rest:
                return self._named(definition, rest)
            case [ast.alias()]:
                return self._imported(".".join([self._imports[first], *rest]))
        raise NotConstantError

    def _imported(self, origin: str) -> Any:
        """Follows an import to a file beside this one, or in a folder above it."""
        name = origin.lstrip(".")
        level, folders = len(origin) - len(name), list(self.path.absolute().parents)
        return constant_named(name, [folders[level - 1]] if level else folders)

    def _class_around(self, node: ast.AST) -> ast.ClassDef | None:
        return next((each for each in self.ancestors(node) if isinstance(each, ast.ClassDef)), None)

    @cached_property
    def _parents(self) -> dict[ast.AST, ast.AST]:
        return {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}

    @cached_property
    def _imports(self) -> dict[str, str]:
        imports = {}
        for node, statement in self._parents.items():
            if isinstance(node, ast.alias) and isinstance(statement, ast.ImportFrom):
                module = "." * statement.level + (
                    f"{statement.module}." if statement.module else ""
                )
                imports[_bound_name(node)] = module + node.name
            elif isinstance(node, ast.alias):
                imports[_bound_name(node)] = node.name if node.asname else _bound_name(node)
        return imports

    @cached_property
    def _bindings(self) -> dict[tuple[ast.AST | None, str], list[_Binding]]:
        bindings: defaultdict[tuple[ast.AST | None, str], list[_Binding]] = defaultdict(list)
        for node, parent in self._parents.items():
            scopes = (each for each in self.ancestors(node) if isinstance(each, _Scope))
            assigned = parent.value if isinstance(parent, ast.Assign | ast.AnnAssign) else None
            match node:
                case ast.Name(name, ast.Store()):
                    bindings[next(scopes), name].append(assigned)
                case ast.Attribute(ast.Name("self" | "cls"), name, ast.Store()):
                    bindings[self._class_around(node), name].append(assigned)
                case ast.Subscript(ast.Name(name), _, ast.Store()):
                    for scope in scopes:  # Whichever holds the table that is being changed.
                        bindings[scope, name].append(None)
                case ast.arg(name) | ast.FunctionDef(name):
                    bindings[next(scopes), name].append(None)
                case ast.ClassDef(name):
                    bindings[next(scopes), name].append(node)
                case ast.alias():
                    bindings[next(scopes), _bound_name(node)].append(node)
                case ast.Global(names):
                    for name in names:
                        bindings[self.tree, name].append(None)
        return dict(bindings)


def constant_named(dotted_name: str, folders: list[Path]) -> Any:
    """The value of `package.module.NAME`, with the package in one of these folders."""
    names = dotted_name.split(".")
    for folder in folders:
        for cut in reversed(range(len(folders) > 1, len(names))):
            base = folder.joinpath(*names[:cut])
            for path in (base / "__init__.py", base.parent / f"{base.name}.py"):
                if path.is_file() and (tree := parse_python(path.read_bytes())):
                    return Module(path, tree)._named(tree, names[cut:])
    raise NotConstantError


def _bound_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]
