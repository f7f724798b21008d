"""Drives a fabric manager over HTTP. It retries nothing: it tells Spur what happened."""

import json
import urllib.request
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError

from spur.api import ActionFailed, JobView, Plugin, TryAgain, UnusableResult, hookimpl

_MAX_ANSWER_BYTES = 1 << 20


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """The token must go to the manager alone."""

    def redirect_request(self, *_: Any) -> None:
        return None


class FabricHttp(Plugin):
    config_keys = ("FabricUrl", "FabricTokenFile")

    @hookimpl
    def check_config(self) -> list[str]:
        url = self.config.plugin_settings.get("fabricurl", "")
        is_fine = url.startswith(("http://", "https://"))
        return [] if is_fine else ["switch/fabric-http: FabricUrl must be an http or https URL"]

    @hookimpl
    def switch_block_job_complete(self) -> bool:
        return True

    @hookimpl
    def switch_job_start(self, job: JobView) -> dict[str, str]:
        wanted = {"nodes": job.nodes, "network": job.network, "user": job.user.name}
        try:
            return {"key": str(json.loads(self._send("PUT", job, wanted))["key"])}
        except HTTPError as error:
            has_done_nothing = error.code < 500 or error.code == HTTPStatus.SERVICE_UNAVAILABLE
            failure = ActionFailed if has_done_nothing else UnusableResult
            raise failure(f"the fabric manager answers {error.code}") from error
        except (OSError, HTTPException, ValueError, LookupError, TypeError) as error:
            # It may have made the partition all the same, and this earns a teardown.
            raise UnusableResult(f"no usable answer from the fabric manager: {error}") from error

    @hookimpl
    def switch_step_init(self, stepinfo: dict[str, str]) -> dict[str, str]:
        return {"FABRIC_KEY": stepinfo["key"]}

    @hookimpl
    def switch_job_complete(self, job: JobView) -> None:
        try:
            self._send("DELETE", job)
        except HTTPError as error:
            if error.code != HTTPStatus.NOT_FOUND:
                self.log.warning("the fabric manager answers %d", error.code)
                raise TryAgain if error.code >= 500 else ActionFailed(str(error)) from error
        except (OSError, HTTPException) as error:
            self.log.warning("no answer from the fabric manager: %s", error)
            raise TryAgain from error

    def _send(self, method: str, job: JobView, body: object = None) -> bytes:
        settings, headers = self.config.plugin_settings, {"Content-Type": "application/json"}
        if token_file := settings.get("fabrictokenfile"):
            headers["Authorization"] = f"Bearer {Path(token_file).read_text().strip()}"
        url = f"{settings['fabricurl'].rstrip('/')}/partitions/{job.sluid}"
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(url, data, headers, method=method)
        # Sooner than the deadline, past which a teardown would drain and not be called again.
        timeout_s = self.config.hooks.switch_timeout_s / 2
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), _NoRedirects)
        with opener.open(request, timeout=timeout_s) as answer:
            content: bytes = answer.read(_MAX_ANSWER_BYTES)
        return content
