"""Reads which modules a script imports at its top, without running it."""

import ast
import importlib.util
import os
import sys
from importlib.machinery import PathFinder
from typing import NamedTuple

# They change nothing that a later import could depend on.
_HARMLESS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Pass)
_HARMLESS_CALLS = ("getLogger", "get_logger", "TypeVar")


class Import(NamedTuple):
    module: str
    names: "tuple[str, ...]" = ()  # As in `from module import names`, which may load much more.
    is_optional: bool = False  # The script catches its failure.


class Imports(NamedTuple):
    leading: "list[Import]"
    later: "list[Import]"  # They follow a statement that may prepare for them, as by a variable.
    line: int = 0  # Of that statement.


def of_program() -> Imports:
    """Of what this Python was started to run."""
    if sys.argv[0] not in ("-m", "-c"):
        is_directory = os.path.isdir(sys.argv[0])
        return _of_file(os.path.join(sys.argv[0], "__main__.py") if is_directory else sys.argv[0])
    with open("/proc/self/cmdline", "rb") as file:  # len() would count as reading the arguments.
        word = os.fsdecode(file.read().split(b"\0")[-list.__len__(sys.argv) - 1])
    word = word.partition(sys.argv[0][1])[2] if word.startswith("-") else word  # As in -mtrain.
    if sys.argv[0] == "-c":
        return _of_source(word, "")
    module = f"{word}.__main__" if source_of(f"{word}.__main__") else word
    package = module.rpartition(".")[0]
    imports = _of_file(source_of(module), package)
    return imports._replace(leading=[Import(package)] * bool(package) + imports.leading)


def of_module(module: str) -> Imports:
    file = source_of(module)
    return _of_file(file, module if file.endswith("/__init__.py") else module.rpartition(".")[0])


def source_of(module: str) -> str:
    """Its file, or nothing. Unlike importlib's own search, this imports no parent."""
    top, *rest = module.split(".")
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return ""
    for part in rest:
        places = spec and spec.submodule_search_locations
        spec = PathFinder.find_spec(part, list(places)) if places else None
    return spec.origin if spec and spec.origin and spec.origin.endswith(".py") else ""


def _of_file(path: str, package: str = "") -> Imports:
    if not os.path.isfile(path):  # Reading a pipe would take the script away from the ranks.
        return Imports([], [])
    with open(path, "rb") as file:
        return _of_source(file.read(), package)


def _of_source(source: "str | bytes", package: str) -> Imports:
    try:
        statements = ast.parse(source).body
    except (SyntaxError, ValueError):  # The ranks will say what is wrong with it.
        return Imports([], [])
    end = next((i for i, each in enumerate(statements) if not _is_harmless(each)), len(statements))
    line = statements[end].lineno if end < len(statements) else 0
    return Imports(
        _imports_in(statements[:end], package), _imports_in(statements[end:], package), line
    )


def _is_harmless(statement: ast.AST) -> bool:
    if isinstance(statement, (ast.Import, ast.ImportFrom, *_HARMLESS)):
        return True
    if isinstance(statement, ast.Try):
        return all(map(_is_harmless, [*statement.body, *statement.orelse, *statement.finalbody]))
    if isinstance(statement, ast.If):
        return ast.unparse(statement.test).endswith("TYPE_CHECKING")
    if not isinstance(statement, (ast.Expr, ast.Assign, ast.AnnAssign)):
        return False
    for node in ast.walk(statement):
        if isinstance(node, ast.Call) and not ast.unparse(node.func).endswith(_HARMLESS_CALLS):
            return False
        if isinstance(node, (ast.Attribute, ast.Subscript)) and isinstance(node.ctx, ast.Store):
            return False
    return True


def _imports_in(statements: "list[ast.stmt]", package: str) -> "list[Import]":
    imports = []
    for statement in statements:
        if isinstance(statement, ast.Import):
            imports += [Import(alias.name) for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom) and (package or not statement.level):
            base = package.rsplit(".", statement.level - 1)[0] if statement.level else ""
            module = ".".join(filter(None, (base, statement.module)))
            imports.append(Import(module, tuple(alias.name for alias in statement.names)))
        elif isinstance(statement, ast.Try):
            first = _imports_in(statement.body, package)[:1]  # The rest depend on its success.
            imports += [each._replace(is_optional=True) for each in first]
    return imports
