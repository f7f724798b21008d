"""What the tasks of a step tell each other, as one node knows it."""

import itertools
import json
from collections.abc import Sequence

from spur.plugins.mpi_pmi2.wire import Violation

MAX_KEY_LENGTH = 64
MAX_VALUE_LENGTH = 1024
MAX_BYTES_PER_NODE = 16 << 20

_BYTES_PER_ENTRY = 64
_MAPPING = "PMI_process_mapping"


class Keys:
    def __init__(self) -> None:
        self.of_step: dict[str, str] = {}
        self.of_node: dict[str, str] = {}
        self.of_layout: dict[str, str] = {}
        self._unshared: dict[str, str] = {}
        self._bytes = 0

    def put(self, key: str, value: str, *, is_shared: bool) -> bool:
        """Whether it is within the lengths that tasks are told of."""
        if not 0 < len(key) <= MAX_KEY_LENGTH or len(value) > MAX_VALUE_LENGTH:
            return False
        self._bytes += len(json.dumps((key, value))) + _BYTES_PER_ENTRY
        if self._bytes > MAX_BYTES_PER_NODE:
            raise Violation(f"took its node's PMI keys past {MAX_BYTES_PER_NODE >> 20} MiB")
        if is_shared:
            self.of_step[key] = self._unshared[key] = value
        else:
            self.of_node[key] = value
        return True

    def take_unshared(self) -> bytes:
        unshared, self._unshared = self._unshared, {}
        return json.dumps(unshared).encode()

    def learn(self, parts: Sequence[bytes]) -> None:
        for part in parts:
            self.of_step |= json.loads(part)

    def learn_layout(self, parts: Sequence[bytes]) -> None:
        """From each node's ranks. Without a mapping, MPI compares host names."""
        places = sorted(
            (rank, node) for node, part in enumerate(parts) for rank in json.loads(part)
        )
        self.of_layout["universeSize"] = str(len(places))
        if len(mapping := process_mapping([node for _, node in places])) <= MAX_VALUE_LENGTH:
            self.of_step[_MAPPING] = self.of_layout[_MAPPING] = mapping


def process_mapping(nodes: Sequence[int]) -> str:
    """The node of each rank, as blocks of (first node, nodes, ranks on each) that repeat."""
    blocks: list[list[int]] = []
    for node, run in itertools.groupby(nodes):
        size = len(list(run))
        if blocks and blocks[-1][2] == size and blocks[-1][0] + blocks[-1][1] == node:
            blocks[-1][1] += 1
        else:
            blocks.append([node, 1, size])
    first, count, size = blocks[0]
    if all(node == first + rank // size % count for rank, node in enumerate(nodes)):
        del blocks[1:]
    return "(vector," + ",".join("({},{},{})".format(*block) for block in blocks) + ")"
