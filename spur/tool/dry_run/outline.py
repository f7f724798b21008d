"""A script's functions, and the fields that each reads and writes, without running it."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

import tree_sitter
import tree_sitter_lua

_LUA_LITERALS = ("string", "number", "true", "false", "nil", "table_constructor")


class Use(NamedTuple):
    variable: str
    field: str
    line: int
    is_write: bool


@dataclass
class Function:
    """One at a script's top level, with all that is nested in it. The top level has no name."""

    name: str
    line: int
    parameters: list[str]
    is_local: bool = False
    uses: list[Use] = field(default_factory=list)
    calls: list[tuple[str, list[str]]] = field(default_factory=list)
    """Each with its arguments: a variable's name, or nothing."""
    rebound: set[str] = field(default_factory=set)
    """Names that may stand for something else somewhere in it."""
    aliases: dict[str, int] = field(default_factory=dict)
    """The line of each `name = value` that is not local, and whose value may be a function."""
    retries_at: list[int] = field(default_factory=list)
    """The lines that return or raise EAGAIN."""


def outline_lua(source: bytes) -> list[Function]:
    language = tree_sitter.Language(tree_sitter_lua.language())
    top, functions = Function("", 0, []), []
    for statement in tree_sitter.Parser(language).parse(source).root_node.children:
        if named := _lua_function(statement):
            name, definition = named
            names = definition.child_by_field_name("parameters")
            parameters = [_text(each) for each in names.named_children] if names else []
            is_local = statement.children[0].type == "local"
            functions.append(Function(name, _line(statement), parameters, is_local))
            _read_lua(definition.child_by_field_name("body"), functions[-1])
        else:
            _read_lua(statement, top)
    return [top, *functions]


def outline_python(source: bytes) -> list[Function]:
    try:
        statements = ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError):
        return []
    functions = []
    for statement in statements:
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
            parameters = [each.arg for each in statement.args.args]
            functions.append(Function(statement.name, statement.lineno, parameters))
            for node in (node for part in statement.body for node in ast.walk(part)):
                _read_python(node, functions[-1])
    return functions


def _read_python(node: ast.AST, function: Function) -> None:
    match node:
        case ast.Attribute(value=ast.Name(id=variable)):
            is_write = isinstance(node.ctx, ast.Store)
            function.uses.append(Use(variable, node.attr, node.lineno, is_write))
        case ast.Call(func=ast.Name(id=name)):
            function.calls.append((name, [getattr(each, "id", "") for each in node.args]))
        case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
            function.rebound.add(name)
        case ast.Raise(exc=ast.expr() as raised) if "TryAgain" in ast.unparse(raised):
            function.retries_at.append(node.lineno)


def _lua_function(statement: tree_sitter.Node) -> tuple[str, tree_sitter.Node] | None:
    """For `function f() end` and `f = function() end`, local or not."""
    if statement.type == "function_declaration":
        return _text(statement.child_by_field_name("name")), statement
    if statement.type == "variable_declaration":
        statement = statement.named_children[0]
    if statement.type == "assignment_statement":
        names, values = statement.named_children[0], statement.named_children[-1].named_children
        if [each.type for each in values] == ["function_definition"]:
            return _text(names), values[0]
    return None


def _read_lua(root: tree_sitter.Node | None, function: Function) -> None:
    for node in _walk(root):
        parent = node.parent.type if node.parent else ""
        if node.type in ("dot_index_expression", "bracket_index_expression"):
            table, name = node.child_by_field_name("table"), node.child_by_field_name("field")
            is_literal = name and (name.type == "string" or node.type == "dot_index_expression")
            if table and table.type == "identifier" and is_literal:
                is_write = parent in ("variable_list", "function_declaration")
                use = Use(_text(table), _text(name).strip("\"'"), _line(node), is_write)
                function.uses.append(use)
                if use[:2] == ("slurm", "EAGAIN") and parent != "binary_expression":
                    function.retries_at.append(use.line)
        elif node.type == "function_call" and (given := node.child_by_field_name("arguments")):
            names = [_text(each) * (each.type == "identifier") for each in given.named_children]
            function.calls.append((_text(node.child_by_field_name("name")), names))
        elif node.type == "assignment_statement" and parent != "variable_declaration":
            function.aliases |= _lua_aliases(node)
        elif node.type == "identifier" and parent in ("variable_list", "parameters"):
            function.rebound.add(_text(node))


def _lua_aliases(assignment: tree_sitter.Node) -> dict[str, int]:
    names, values = (assignment.named_children[at].named_children for at in (0, -1))
    return {
        _text(name): _line(name)
        for name, value in zip_longest(names, values[: len(names)])
        if name.type == "identifier" and not (value and value.type in _LUA_LITERALS)
    }


def _walk(root: tree_sitter.Node | None) -> Iterator[tree_sitter.Node]:
    waiting = [root] if root else []
    while waiting:
        yield (node := waiting.pop())
        waiting += reversed(node.named_children)


def _text(node: tree_sitter.Node | None) -> str:
    return node.text.decode(errors="replace") if node and node.text else ""


def _line(node: tree_sitter.Node) -> int:
    return node.start_point[0] + 1
