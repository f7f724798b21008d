"""What is being tried: which kind of hook it is, and the cluster that it is tried on."""

import os
import pwd
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from spur.conf.load import Reading
from spur.conf.model import Config, HookSettings
from spur.conf.settings import differences
from spur.host.errors import CannotRun
from spur.host.hook_calls import GATES, ScriptError
from spur.host.plugins import picked_plugins, read_script
from spur.host.specs import User
from spur.testing.lab import (
    SETTINGS_FILE,
    checked_reading,
    plugin_keys,
    refuse_ignored,
    small_reading,
)
from spur.tool.dry_run.stand_ins import parse_stub
from spur.tool.dry_run.trial import DoesNotLoad, Surroundings, Trial
from spur.tool.installed import all_installed, find_installed
from spur.tool.output import Unusable, print_note

_LANGUAGES = {".lua": "lua", ".py": "python"}
_SIGNS = {"switch": rb"switch_(job|step|block|setup)", "job_submit": rb"job_(submit|modify)"}
_LIVE_JOB_ID = 99_000_001  # Beyond Slurm's ids, so that no real job's things are torn down.
_KEPT_SETTINGS = (
    "job_submit_timeout_s",
    *(f for f in HookSettings.__struct_fields__ if f.startswith("switch_")),
)


class Subject(NamedTuple):
    plugin: str
    kind: str
    """`switch`, `job_submit`, or empty for any other plugin."""
    script: Path | None
    config: Config
    user: User
    around: Surroundings

    @property
    def description(self) -> str:
        if not self.script:
            return f"{self.plugin} is an installed {self.kind or 'decision'} plugin"
        return f"{self.script.name} is a {self.kind} script in {self.language.title()}"

    @property
    def language(self) -> str:
        return self.plugin.rpartition("/")[2] if self.script else ""


def prepare(
    name: str,
    config_file: Path | None,
    *,
    live: bool,
    stubs: Sequence[str],
    settings: Sequence[str],
    user: str | None,
) -> Subject:
    """Raises Unusable."""
    plugin, kind, script = _identify(name)
    folder = script.parent if script else Path.cwd()
    reading = _read(config_file, settings)
    if config_file:
        config = _without_extras(reading.config, plugin)
    else:
        config = replace(reading.config, path=str(folder / "slurm.conf"))
    config = _with_only(config, plugin, kind)
    if script:
        suffix = "lua" if plugin.endswith("lua") else "py"
        config = replace(config, script_paths={f"{kind}.{suffix}": str(script)})
    if live:
        config = replace(config, first_job_id=_LIVE_JOB_ID)
    folders = folder, Path(config.path).parent, Path.cwd(), Path.home()
    around = Surroundings(live, dict(parse_stub(e, live) for e in stubs), folders, config.path)
    if config_file or settings:
        _require_installed(config, config_file or "--set")
    if settings:
        _require_effect(settings, reading, config, around)
    return Subject(plugin, kind, script, config, _user(user), around)


def _identify(name: str) -> tuple[str, str, Path | None]:
    path = Path(name).absolute()
    if not path.is_file() and (installed := find_installed(name)):
        hooks = installed.hooks
        is_switch = installed.name.startswith("switch/") or any(
            h.startswith("switch_") for h in hooks
        )
        is_gate = installed.name.startswith("job_submit/") or not set(hooks).isdisjoint(GATES)
        return installed.name, "switch" if is_switch else "job_submit" * is_gate, None
    if not path.exists():
        raise Unusable(f"{name} is neither a file nor an installed plugin")
    try:
        source = read_script(str(path))
    except ScriptError as error:
        raise Unusable(str(error)) from None
    if not source.removeprefix(b"\xef\xbb\xbf").strip():
        raise Unusable(f"{name} is empty")
    if b"\0" in source or source.startswith(b"\x1bLua"):
        raise Unusable(f"{name} is not a text file, or was saved as UTF-16")
    suffixes = (_LANGUAGES.get(suffix.lower()) for suffix in reversed(path.suffixes))
    is_python = re.search(rb"^(async )?def ", source, re.MULTILINE)
    language = next(filter(None, suffixes), "python" if is_python else "lua")
    code = re.sub(rb"--.*" if language == "lua" else rb"#.*", b"", source)
    counts = {kind: len(re.findall(sign, code)) for kind, sign in _SIGNS.items()}
    kinds = [kind for kind in _SIGNS if kind in path.name and counts[kind] >= any(counts.values())]
    if not kinds and not any(counts.values()):
        raise Unusable(
            f"{name} has no switch or job_submit function, and its name does not say which"
        )
    kind = kinds[0] if kinds else max(counts, key=lambda each: counts[each])
    return f"{kind}/{language}", kind, path


def _read(file: Path | None, settings: Sequence[str]) -> Reading:
    if file and settings:
        raise Unusable("--set is for the made-up cluster, and cannot go with --config")
    with _in_terms_of(settings), tempfile.TemporaryDirectory() as scratch:
        return checked_reading(file) if file else small_reading(Path(scratch), "\n".join(settings))


@contextmanager
def _in_terms_of(settings: Sequence[str]) -> Iterator[None]:
    """Turns a fault in the made-up files into one of the option that it comes from."""
    lines = "\n".join(settings).split("\n")
    try:
        yield
    except CannotRun as error:
        if not settings:
            raise Unusable(str(error)) from None
        place = rf"/\S*/{re.escape(SETTINGS_FILE)}:(\d+)"
        text = re.sub(place, lambda match: f"--set {lines[int(match[1]) - 1]}", str(error))
        raise Unusable(re.sub(r"^/\S*/slurm\.conf[:\d]*:", "the made-up cluster:", text)) from None


def _require_installed(config: Config, source: Path | str) -> None:
    if missing := set(picked_plugins(config)) - {each.name for each in all_installed()}:
        raise Unusable(f"{source} names {', '.join(sorted(missing))}, which is not installed here")


def _require_effect(
    settings: Sequence[str], reading: Reading, used: Config, around: Surroundings
) -> None:
    for key in differences(reading.config, used):
        for line in settings:
            if re.search(rf"\b{key}\b", line, re.IGNORECASE):
                why = "a dry run decides this itself, and runs no other hook or program"
                raise Unusable(f"--set {line}: {key} would have no effect, as {why}")
    keys = list(used.plugin_settings)
    with suppress(DoesNotLoad):  # The dry run itself will say so.
        if keys:  # Even importing a plugin belongs in the sandbox.
            keys = Trial(around, partial(plugin_keys, used), list[str]).answer()
    with _in_terms_of(settings):
        refuse_ignored(reading, keys)


def _without_extras(config: Config, plugin: str) -> Config:
    if others := [name for name in config.extra_plugins if name != plugin]:
        print_note(f"the SpurPlugins of {config.path} are left out: {', '.join(others)}")
    return replace(config, extra_plugins=())


def _with_only(config: Config, plugin: str, kind: str) -> Config:
    """The site's other hooks and programs are left out."""
    hooks = HookSettings(**{name: getattr(config.hooks, name) for name in _KEPT_SETTINGS})
    config = replace(config, hooks=hooks, switch_types=(), min_job_age_s=0)
    if kind == "switch":
        return replace(config, switch_types=(plugin,))
    if kind == "job_submit":
        return replace(config, hooks=replace(hooks, job_submit_plugins=(plugin,)))
    if plugin.startswith("select/"):
        return replace(config, select_type=plugin)
    return replace(config, extra_plugins=tuple(dict.fromkeys((*config.extra_plugins, plugin))))


def _user(name: str | None) -> User:
    """Not root by default, whom many scripts let through unchecked."""
    try:
        entry = (
            pwd.getpwnam(name or "nobody") if name or not os.getuid() else pwd.getpwuid(os.getuid())
        )
    except KeyError:
        if name:
            raise Unusable(f"there is no user {name}") from None
        return User(os.getuid() or 1000, os.getgid() or 1000, "user")
    return User(entry.pw_uid, entry.pw_gid, entry.pw_name)
