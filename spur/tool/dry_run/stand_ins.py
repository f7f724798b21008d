"""--stub: files that are run in place of a site's programs."""

import os
import shlex
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from spur.process.programs import interpreter_problem
from spur.tool.output import Unusable, print_note


def parse_stub(text: str, live: bool) -> tuple[str, Path]:
    program, _, file = text.partition("=")
    if not program or not Path(file).is_file():
        raise Unusable(f"--stub {text}: expected PROGRAM=FILE, with a file that exists")
    if "/" in program and live:
        raise Unusable(f"--stub {text}: with --live, only a program on PATH can be replaced")
    if problem := interpreter_problem(file):
        raise Unusable(f"--stub {text}: {problem}")
    return os.path.abspath(program) if "/" in program else program, Path(file).absolute()


def note_unused(stubs: Iterable[str], were_run: Iterable[str]) -> None:
    for program in sorted(set(stubs).difference(were_run)):
        print_note(f"the stub for {program} was never run")


class StandIns:
    """Each program becomes a script in `folder` that leaves a mark, and then runs the stub."""

    def __init__(self, stubs: Mapping[str, Path], folder: Path) -> None:
        self.on_path, self._stubs = folder / "bin", stubs
        self._homes = {program: folder / str(number) for number, program in enumerate(stubs)}

    def files(self, *, in_place: bool) -> dict[Path, bytes]:
        """With `in_place`, a program is also replaced where it lies."""
        files = {}
        for program in sorted(self._stubs, key=lambda each: "/" not in each):
            home, name = self._homes[program], os.path.basename(program)
            files[copy := home / name] = self._stubs[program].read_bytes()
            mark, stub = shlex.quote(f"{home}.ran"), shlex.quote(str(copy))
            files[self.on_path / name] = os.fsencode(f'#!/bin/sh\n: >{mark}\nexec {stub} "$@"\n')
            if in_place and (path := program if "/" in program else shutil.which(program)):
                files[Path(path).parent.resolve() / name] = files[self.on_path / name]
        return files

    def take_marks(self) -> list[str]:
        """The programs that have been run."""
        marks = {program: home.with_suffix(".ran") for program, home in self._homes.items()}
        were_run = [program for program, mark in marks.items() if mark.exists()]
        for program in were_run:
            marks[program].unlink()
        return were_run


def write_programs(files: Mapping[Path, bytes]) -> None:
    for file, content in files.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        file.chmod(0o755)
