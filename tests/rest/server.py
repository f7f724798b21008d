"""spurrestd beside a site of real daemons, and a client for it."""

import http.client
import json
import os
import socket
from contextlib import closing, suppress
from typing import Any, NamedTuple

from tests.live.site import wait_until

SPURRESTD = "spurrestd" + " -u nobody" * (os.geteuid() == 0)


class Reply(NamedTuple):
    status: int
    body: Any
    headers: Any

    @property
    def error(self):
        (error,) = self.body["errors"]
        return error

    @property
    def warnings(self):
        return [each["description"] for each in self.body["warnings"]]


def number(value):
    return {"set": True, "infinite": False, "number": value}


def token_of(site, options=""):
    return site.sh(f"scontrol token {options}").removeprefix("SLURM_JWT=")


class Server:
    def __init__(self, site, options=""):
        self.site, self.token = site, token_of(site)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        line = f"exec {SPURRESTD} {options} 127.0.0.1:{self.port} 2>rest.log"
        site.daemons["rest"] = site.popen(line, output=None)
        wait_until(self._listens)

    def _listens(self):
        assert self.site.daemons["rest"].poll() is None, self.site.read("rest.log")
        with suppress(OSError), self.connect():
            return True

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=30)

    def __call__(self, method, path, body=None, headers=(), over=None):
        """A path without its leading slash is of the latest version. A None drops a header."""
        usual = {"X-SLURM-USER-TOKEN": self.token, "Content-Type": "application/json"}
        sent = {name: value for name, value in (usual | dict(headers)).items() if value is not None}
        path = path if path.startswith("/") else f"/slurm/v0.0.46/{path}"
        with closing(over or http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(
                method, path, json.dumps(body) if isinstance(body, dict) else body, sent
            )
            reply = connection.getresponse()
            return Reply(reply.status, json.loads(reply.read() or "null"), reply.headers)

    def ok(self, *request, **more):
        reply = self(*request, **more)
        assert (reply.status, reply.body["errors"]) == (200, []), reply.body
        return reply.body

    def job(self, **fields):
        return {
            "script": "#!/bin/sh\nsleep 600\n",
            "environment": ["PATH=/usr/bin:/bin"],
            "current_working_directory": str(self.site.folder),
            **fields,
        }

    def submit(self, **fields):
        return self.ok("POST", "job/submit", {"job": self.job(**fields)})["job_id"]

    def show(self, job_id):
        (job,) = self.ok("GET", f"job/{job_id}")["jobs"]
        return job

    def ids(self):
        return [job["job_id"] for job in self.ok("GET", "jobs/state")["jobs"]]
