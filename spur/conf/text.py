"""Keeps users' text from posing as a line of a log or table, or driving a terminal."""

_ESCAPES = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160))}
_ESCAPES |= {ord("\n"): "\\n", ord("\t"): "\\t", ord("\r"): "\\r"}


def printable(text: str) -> str:
    return text if text.isprintable() else text.translate(_ESCAPES)
