"""From a path to the routes that serve it."""

import re
from collections.abc import Collection
from typing import NamedTuple

from spur.rest import history, job_control, listings, openapi, operation, submit
from spur.rest.route import Route

ROUTES = (*submit.ROUTES, *listings.ROUTES, *job_control.ROUTES, *operation.ROUTES, *history.ROUTES)

_SUBJECT_AT = 3


class Endpoint(NamedTuple):
    version: int
    by_method: dict[str, Route]


class Router:
    def __init__(self, apis: Collection[str], versions: Collection[int]) -> None:
        self.served = [
            (route, version)
            for version in sorted(versions)
            for route in ROUTES
            if route.api in apis and route.since <= version
        ]
        self._endpoints: dict[tuple[str, ...], Endpoint] = {}
        for route, version in self.served:
            key = tuple(re.sub("{.*}", "", openapi.full_path(route, version)).split("/")[1:])
            key = key[:-1] if route.path.endswith("/") else key
            self._endpoints.setdefault(key, Endpoint(version, {})).by_method[route.method] = route

    def find(self, parts: tuple[str, ...]) -> tuple[Endpoint | None, str]:
        """With the job, node or partition that the path names. No part may be empty."""
        if (endpoint := self._endpoints.get(parts)) or len(parts) <= _SUBJECT_AT:
            return endpoint, ""
        key = (*parts[:_SUBJECT_AT], "", *parts[_SUBJECT_AT + 1 :])
        return self._endpoints.get(key), parts[_SUBJECT_AT]
