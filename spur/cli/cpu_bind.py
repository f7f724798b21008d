"""The value of `--cpu-bind`, brought into the one spelling that nodes take."""

import re

MAX_ITEMS = 4096

HELP = """\
--cpu-bind=[quiet|verbose,]TYPE, where TYPE is one of
    none                       leave tasks free to use all of the step's CPUs
    threads, cores, sockets    keep each task on its own
    ldoms                      keep each task in its NUMA domain
    rank, rank_ldom            the first task on the first CPU or domain, and so on
    map_cpu:0,4*2              a CPU for each task of a node; *N repeats one
    mask_cpu:0x3,0xc           a set of CPUs for each
    map_ldom:, mask_ldom:      the same with NUMA domains"""

_MAX_ID = 65535
_MAX_LENGTH = 32 << 10
_WORDS = {
    **{name: name for name in ("help", "none", "quiet", "rank", "rank_ldom", "verbose")},
    **{name: f"{name}s" for name in ("core", "ldom", "socket", "thread")},
    **{name: name for name in ("cores", "ldoms", "sockets", "threads")},
    "no": "none",
    "q": "quiet",
    "v": "verbose",
}
_LIST_START = re.compile(r"(map|mask)_?(cpu|ldom)[:=](.*)")
_ITEM = re.compile(r"((?:0x)?[0-9a-f]{1,2048})(?:\*([0-9]{1,9}))?")


def parse_cpu_bind(text: str) -> str:
    """Such as `verbose,map_cpu:0,3,3`. Raises ValueError."""
    kinds, items, is_verbose = set(), list[str](), False
    for word in map(str.strip, text.lower().split(",")):
        if start := _LIST_START.fullmatch(word):
            kinds.add(f"{start[1]}_{start[2]}:")
            word = start[3]
        if word in _WORDS and not start:
            if _WORDS[word] in ("quiet", "verbose"):
                is_verbose = _WORDS[word] == "verbose"
            else:
                kinds.add(_WORDS[word])
        elif (item := _ITEM.fullmatch(word)) and (lists := [k for k in kinds if k.endswith(":")]):
            if not 0 < (times := int(item[2] or 1)) <= MAX_ITEMS - len(items):
                raise ValueError(f"a list has from 1 to {MAX_ITEMS:,} items")
            items += [_number(item[1], is_mask=lists[0].startswith("mask"))] * times
        else:
            raise ValueError(f"{word[:40]!r} is no way to bind: see --cpu-bind=help")
    if len(kinds) > 1:
        raise ValueError(f"{' and '.join(sorted(kinds))} exclude each other")
    if len(listed := ",".join(items)) > _MAX_LENGTH:
        raise ValueError(f"the list is over {_MAX_LENGTH:,} characters long")
    return ",".join(["verbose"] * is_verbose + [kind + listed for kind in kinds])


def _number(text: str, *, is_mask: bool) -> str:
    if is_mask:
        if not (mask := int(text, 16)):
            raise ValueError("a mask must have some bit set")
        return hex(mask)
    if not text.startswith("0x") and not text.isdecimal():
        raise ValueError(f"{text[:40]!r} is not a number")
    if (number := int(text, 16 if text.startswith("0x") else 10)) > _MAX_ID:
        raise ValueError(f"a map has numbers up to {_MAX_ID}")
    return str(number)
