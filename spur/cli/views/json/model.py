"""Tables of JSON fields, from which come the OpenAPI schemas, request checks and replies.

A version is the last number of its name: 46 for v0.0.46.
"""

import abc
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property, lru_cache
from operator import attrgetter, itemgetter
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import UNSET, Meta, Raw

from spur.conf.units import MAX_COUNT, UNLIMITED

VERSIONS = (44, 45, 46)
LATEST = VERSIONS[-1]
MAX_FIELDS = 256
"""In one object of a request."""

Schema = dict[str, Any]
Writer = Callable[[Any], Any]

encode = msgspec.json.Encoder().encode
_decode_object = msgspec.json.Decoder(dict[str, Raw] | None).decode
_decode_list = msgspec.json.Decoder(list[Raw] | None).decode
_BLANKS: tuple[object, ...] = (None, "", 0, [], {})


def version_name(version: int) -> str:
    return f"v0.0.{version}"


class BadField(Exception):
    """The message says where in the request, and what is wrong there."""


class Reading(NamedTuple):
    version: int
    warn: Callable[[str], None]


class Kind(abc.ABC):
    @abc.abstractmethod
    def schema(self, version: int, named: dict[str, Schema]) -> Schema:
        """What it refers to by name is added to `named`."""

    def writer(self, version: int) -> Writer | None:
        """From a value to what is encoded. None if they are the same."""
        return None

    def read(self, raw: Raw, reading: Reading, path: str) -> Any:
        """None if it is unset. Raises ValueError, or BadField for something within it."""
        raise NotImplementedError(f"{path} is only for replies")


class Plain(Kind):
    """Whatever msgspec can check and describe. Numbers may come in quotes, as for Slurm."""

    def __init__(self, annotation: Any) -> None:
        self._annotation = annotation

    @cached_property
    def _decode(self) -> Callable[[Raw], Any]:
        return msgspec.json.Decoder(self._annotation | None, strict=False).decode

    def schema(self, version: int, named: dict[str, Schema]) -> Schema:
        return msgspec.json.schema(self._annotation)

    def read(self, raw: Raw, reading: Reading, path: str) -> Any:
        value = self._decode(raw)
        if isinstance(value, str) and "\0" in value:
            raise ValueError("it has a NUL character")
        return value


class Words(Plain):
    """A list of strings, for which one string with commas may stand."""

    def __init__(self, *choices: str, most: int = 100_000, splits: bool = True) -> None:
        self._most = most
        word = one_of(*choices) if choices else str
        self._list: Any = Annotated[list[word], Meta(max_length=most)]  # type: ignore[valid-type]
        super().__init__(self._list | str if splits else self._list)

    def schema(self, version: int, named: dict[str, Schema]) -> Schema:
        return msgspec.json.schema(self._list)

    def read(self, raw: Raw, reading: Reading, path: str) -> Any:
        if isinstance(words := self._decode(raw), str):
            words = msgspec.convert(words.split(",", self._most) if words else [], self._list)
        if words and "\0" in "".join(words):
            raise ValueError("it has a NUL character")
        return words


def one_of(*choices: str) -> Any:
    return Annotated[Literal[choices], Meta(extra_json_schema={"type": "string"})]


def integer(least: int | None = None, most: int | None = None, bits: int = 32) -> Plain:
    return Plain(
        Annotated[int, Meta(ge=least, le=most, extra_json_schema={"format": f"int{bits}"})]
    )


TEXT, FLAG, INT32, INT64 = Plain(str), Plain(bool), integer(), integer(bits=64)
TEXTS = Plain(list[str])
COUNT = integer(1, MAX_COUNT)


class _Given(msgspec.Struct, forbid_unknown_fields=True):
    set: bool = False
    infinite: bool = False
    number: int = 0


_decode_number = msgspec.json.Decoder(_Given | int | None, strict=False).decode


class Number(Kind):
    """Slurm's `{set, infinite, number}`. None is unset, and UNLIMITED is infinite."""

    def __init__(self, bits: int, most: int = MAX_COUNT, *, may_be_infinite: bool = False) -> None:
        self._bits, self._most, self._may_be_infinite = bits, most, may_be_infinite

    def schema(self, version: int, named: dict[str, Schema]) -> Schema:
        number = INT64 if self._bits == 64 else INT32
        if self._bits == 32 and version >= 46:
            number = integer(0, UNLIMITED, bits=64)
        fields = [
            Field("set", FLAG, "Whether `number` counts"),
            Field("infinite", FLAG, "There is no limit, whatever the rest says"),
            Field("number", number, "The value"),
        ]
        return Shape(f"uint{self._bits}_no_val_struct", fields).schema(version, named)

    def writer(self, version: int) -> Writer:
        return _write_number

    def read(self, raw: Raw, reading: Reading, path: str) -> Any:
        if isinstance(number := _decode_number(raw), _Given):
            if number.number and not (number.set or number.infinite):
                reading.warn(f"{path}.number is not used: `set` is not true")
            number = UNLIMITED if number.infinite else number.number if number.set else None
        if number == UNLIMITED and self._may_be_infinite:
            return UNLIMITED
        if number is not None and not 0 <= number <= self._most:
            raise ValueError(f"expected a whole number from 0 to {self._most}")
        return number


@lru_cache(1024)
def _write_number(value: float | None) -> Raw:
    is_set = value is not None and value != UNLIMITED
    return Raw(encode(_Given(is_set, value == UNLIMITED, int(value or 0) if is_set else 0)))


NUMBER16, NUMBER32, NUMBER64 = Number(16, 0xFFFF), Number(32), Number(64)


class ListOf(Kind):
    def __init__(self, item: Kind, most: int | None = None) -> None:
        self.item, self._most = item, most

    def schema(self, version: int, named: dict[str, Schema]) -> Schema:
        limit = {"maxItems": self._most} if self._most else {}
        return {"type": "array", "items": self.item.schema(version, named), **limit}

    def writer(self, version: int) -> Writer | None:
        write = self.item.writer(version)
        return write and (lambda items: list(map(write, items)))

    def read(self, raw: Raw, reading: Reading, path: str) -> Any:
        items = _decode_list(raw) or ()
        if self._most and len(items) > self._most:
            raise ValueError(f"it has {len(items):,} items, and the limit is {self._most}")
        return [self.item.read(each, reading, f"{path}[{n}]") for n, each in enumerate(items)]


class Common(Kind):
    """A kind whose values recur, so that each is encoded once."""

    def __init__(self, kind: Kind, unless: Callable[[Any], object] | None = None) -> None:
        self._kind, self._unless = kind, unless

    def schema(self, version: int, named: dict[str, Schema]) -> Schema:
        return self._kind.schema(version, named)

    def writer(self, version: int) -> Writer:
        write, unless = self._kind.writer(version) or _same, self._unless
        recall = lru_cache(256)(lambda value: Raw(encode(write(value))))
        return (
            (lambda value: write(value) if unless(value) else recall(value)) if unless else recall
        )


class Field(NamedTuple):
    name: str
    """In a reply, dots make objects within objects."""
    kind: Kind
    description: str
    link: str | Callable[[Any], Any] | None = None
    """In a reply: the row's attribute, or a function of the row, which may give UNSET.

    In a request: the key that it sets, or a function from its value to the keys that it sets.
    By default it is the key of the field's own name.
    """
    since: int = VERSIONS[0]
    until: int = LATEST


class Shape(Kind):
    """A JSON object. One with a name is a component of the OpenAPI document."""

    def __init__(
        self,
        name: str,
        fields: Iterable[Field],
        *,
        required: Collection[str] = (),
        refuses: Callable[[str], bool] = lambda name: False,
    ) -> None:
        """`refuses` picks the unknown fields that a request must not be served without."""
        self.name, self._required, self._refuses = name, required, refuses
        fields = list(fields)
        self.fields = {
            version: _nested([each for each in fields if each.since <= version <= each.until])
            for version in VERSIONS
        }
        self._writers: dict[int, Writer] = {}

    def schema(self, version: int, named: dict[str, Schema]) -> Schema:
        properties = {}
        for name, field in self.fields[version].items():
            own = field.kind.schema(version, named)
            # OpenAPI 3.0 allows nothing beside a reference.
            is_bare = "$ref" in own or not field.description
            properties[name] = own if is_bare else own | {"description": field.description}
        required = {"required": list(self._required)} if self._required else {}
        schema = {"type": "object", "properties": properties, **required}
        if not self.name:
            return schema
        named[name := f"{version_name(version)}_{self.name}"] = schema
        return {"$ref": f"#/components/schemas/{name}"}

    def writer(self, version: int) -> Writer:
        if version not in self._writers:
            record = msgspec.defstruct("Record", list(self.fields[version]), gc=False)
            getters = [_getter(field, version) for field in self.fields[version].values()]
            self._writers[version] = lambda row: (
                UNSET if row is UNSET else record(*[get(row) for get in getters])
            )
        return self._writers[version]

    def read(self, raw: Raw, reading: Reading, path: str) -> Any:
        try:
            given = _decode_object(raw)
        except msgspec.ValidationError as error:
            raise BadField(f"{path or 'the body'}: {error}") from None
        return self.read_fields(given or {}, reading, f"{path}." if path else "")

    def read_fields(self, given: Mapping[str, Raw], reading: Reading, path: str) -> dict[str, Any]:
        if len(given) > MAX_FIELDS:
            raise BadField(f"an object has {len(given):,} fields, and the limit is {MAX_FIELDS}")
        fields, found = self.fields[reading.version], {}
        for name, raw in given.items():
            try:
                if not (field := fields.get(name)):
                    self._do_without(name, raw, reading, path)
                elif (value := field.kind.read(raw, reading, path + name)) is None:
                    pass
                elif callable(field.link):
                    found.update(field.link(value))
                else:
                    found[field.link or name] = value
            except ValueError as error:
                raise BadField(f"{path}{name[:64]}: {str(error)[:300]}") from None
        return found

    def _do_without(self, name: str, raw: Raw, reading: Reading, path: str) -> None:
        if self._refuses(name) and (len(raw) > 4096 or not _is_blank(msgspec.json.decode(raw))):
            raise ValueError("it is not supported by this version of Spur")
        reading.warn(f"{path}{name[:64]} is not honoured by this version of Spur")


def _same(value: Any) -> Any:
    return value


def _is_blank(value: Any) -> bool:
    """Some clients send every field, with its type's zero."""
    return all(map(_is_blank, value.values())) if isinstance(value, dict) else value in _BLANKS


def _nested(fields: list[Field]) -> dict[str, Field]:
    own, inner = {}, defaultdict(list)
    for field in fields:
        outer, _, rest = field.name.partition(".")
        own[outer] = field
        if rest:
            inner[outer].append(field._replace(name=rest))
    return own | {name: Field(name, Shape("", each), "", _same) for name, each in inner.items()}


def _getter(field: Field, version: int) -> Writer:
    link, write = field.link or itemgetter(field.name), field.kind.writer(version)
    get: Writer = attrgetter(link) if isinstance(link, str) else link
    return (lambda row: write(get(row))) if write else get
