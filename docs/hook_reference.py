"""Writes hook-reference.md from the hook specs. A test fails while the two differ."""

import ast
import inspect
from pathlib import Path

from spur.host import hookspecs

PAGE = Path(__file__).with_name("hook-reference.md")


def page() -> str:
    module = ast.parse(inspect.getsource(hookspecs))
    rules = (ast.get_docstring(module) or "").partition("\n\n")[2]
    parts = ["# Hook reference", "<!-- Written by docs/hook_reference.py. -->", rules]
    for spec in (each for each in module.body if isinstance(each, ast.FunctionDef)):
        assert spec.returns
        signature = f"def {spec.name}({ast.unparse(spec.args)}) -> {ast.unparse(spec.returns)}"
        is_first = hookspecs.SPECS[spec.name].spur_spec["firstresult"]
        text = f"{ast.get_docstring(spec)}" + "\n\nThe first answer wins." * is_first
        parts += [f"## {spec.name}", f"```python\n{signature}\n```", text]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
