"""`prep/script`: Prolog, Epilog, their Slurmctld forms, MailProg and HealthCheckProgram."""

import glob
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence

from spur.api import (
    NOT_THERE,
    VERBOSE,
    ActionFailed,
    Config,
    JobView,
    Plugin,
    ProgramFailed,
    hookimpl,
    interpreter_problem,
    run_program,
)
from spur.plugins.prep_script import mail, variables

_MAIL_TIMEOUT_S = 100


class Programs(Plugin):
    log_prefix = "{hook}{job}: "
    memory_limit_mib = None

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._settings = settings = config.hooks
        self._mailer = settings.mail_program or shutil.which("mail", path="/bin:/usr/bin")
        self._program = self._last_words = ""
        configured = {
            "controller_prolog": settings.controller_prolog,
            "controller_epilog": settings.controller_epilog,
            "node_prolog": settings.node_prolog,
            "node_epilog": settings.node_epilog,
            "health_check": settings.health_check_program,
            "send_mail": self._mailer,
            "check_node": any(self._on_nodes()),
        }
        self.withdraw(*(hook for hook, program in configured.items() if not program))

    def whereabouts(self) -> str:
        return self._program + f" (last words: {self._last_words})" * bool(self._last_words)

    @hookimpl
    def check_config(self) -> Sequence[str]:
        settings = self._settings
        patterns = (*settings.controller_prolog, *settings.controller_epilog, settings.mail_program)
        return list(self._problems(patterns))

    @hookimpl
    def check_node(self) -> Sequence[str]:
        return list(self._problems(self._on_nodes()))

    @hookimpl
    def controller_prolog(self, job: JobView) -> None:
        environment = variables.on_controller(job, "prolog_slurmctld")
        self._run_all(self._settings.controller_prolog, environment)

    @hookimpl
    def controller_epilog(self, job: JobView) -> None:
        environment = variables.on_controller(job, "epilog_slurmctld")
        self._run_all(self._settings.controller_epilog, environment)

    @hookimpl
    def node_prolog(self, job: JobView, node: str, device_variables: dict[str, str]) -> None:
        environment = variables.on_node(job, node, "prolog_slurmd")
        self._run_all(self._settings.node_prolog, {**device_variables, **environment})

    @hookimpl
    def node_epilog(self, job: JobView, node: str, device_variables: dict[str, str]) -> None:
        environment = variables.on_node(job, node, "epilog_slurmd")
        self._run_all(self._settings.node_epilog, {**device_variables, **environment})

    @hookimpl
    def send_mail(self, job: JobView, event: str) -> None:
        domain = self._settings.mail_domain
        address = job.mail_user or job.user.name + f"@{domain}" * bool(domain)
        subject, environment = mail.compose(job, event)
        # The time-out gives it a process group of its own. Mailers deliver from a child.
        argv = [self.config.beside(self._mailer or ""), "-s", subject, address]
        self._run(argv, environment, _MAIL_TIMEOUT_S)

    @hookimpl
    def health_check(self, node: str, is_healthy: bool | None) -> None:
        health = None if is_healthy is None else "yes" if is_healthy else "no"
        environment = {"SLURMD_NODENAME": node, "SLURM_NODE_IS_HEALTHY": health}
        self._run_all([self._settings.health_check_program], environment)

    def _on_nodes(self) -> tuple[str, ...]:
        s = self._settings
        return *s.node_prolog, *s.node_epilog, s.task_prolog, s.task_epilog, s.health_check_program

    def _programs(self, patterns: Iterable[str]) -> Iterator[str]:
        """A pattern may match nothing, as long as its folder is there."""
        for path in map(self.config.beside, filter(None, patterns)):
            is_pattern = glob.escape(name := os.path.basename(path)) != name
            matches = sorted(glob.glob(path), reverse=True)
            yield from matches or (
                [] if is_pattern and os.path.isdir(os.path.dirname(path)) else [path]
            )

    def _problems(self, patterns: Iterable[str]) -> Iterator[str]:
        for path in self._programs(patterns):
            if not os.path.exists(path):
                yield f"prep/script: {NOT_THERE} {path}: No such file or directory"
            elif not os.access(path, os.X_OK) or os.path.isdir(path):
                yield f"prep/script: {path} is not executable"
            elif problem := interpreter_problem(path):
                yield f"prep/script: {path}: {problem}"

    def _run_all(self, patterns: Iterable[str], environment: Mapping[str, object]) -> None:
        for path in self._programs(patterns):
            self._run([path], environment)

    def _run(
        self, argv: list[str], environment: Mapping[str, object], timeout_s: float = 0
    ) -> None:
        self._program, self._last_words = argv[0], ""
        own = {"SLURM_CLUSTER_NAME": self.config.cluster_name, "SLURM_CONF": self.config.path}
        given = {name: str(value) for name, value in environment.items() if value is not None}
        try:
            run_program(argv, own | given, self._hear, timeout_s=timeout_s)
        except ProgramFailed as failure:
            raise ActionFailed(str(failure)) from failure

    def _hear(self, line: bytes) -> None:
        if text := line.decode(errors="replace").rstrip():
            self._last_words = text[-300:]
            self.log.log(VERBOSE, "%s", text)
