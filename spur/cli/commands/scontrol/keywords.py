"""scontrol's words, which take any case and any start that fits only one."""

from collections.abc import Iterable


def complete(word: str, keywords: Iterable[str]) -> str | None:
    """Of keywords that start with one another, such as requeue and requeuehold, the shortest."""
    found = sorted((each for each in keywords if each.lower().startswith(word.lower())), key=len)
    is_clear = found and all(each.lower().startswith(found[0].lower()) for each in found)
    return found[0] if is_clear or (found and found[0].lower() == word.lower()) else None
