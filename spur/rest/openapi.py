"""The OpenAPI document, from the same routes and fields that serve the requests."""

import re
from collections.abc import Iterable
from typing import Any

from spur.cli.views.json.envelope import BARE_REPLY
from spur.cli.views.json.model import Schema, Shape, version_name
from spur.rest.route import LISTING_QUERY, Route
from spur.version import SLURM_RELEASE

_TAGS = {"slurm": "Jobs, nodes and the controller", "slurmdb": "Job history"}
_SECURITY = {
    "user": {"type": "apiKey", "in": "header", "name": "X-SLURM-USER-NAME"},
    "token": {"type": "apiKey", "in": "header", "name": "X-SLURM-USER-TOKEN"},
    "bearerAuth": {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"},
}


def full_path(route: Route, version: int) -> str:
    return f"/{route.api}/{version_name(version)}/{route.path}"


def document(served: Iterable[tuple[Route, int]]) -> dict[str, Any]:
    named: dict[str, Schema] = {}
    paths: dict[str, dict[str, Any]] = {}
    for route, version in served:
        operations = paths.setdefault(full_path(route, version), {})
        operations[route.method.lower()] = _operation(route, version, named)
    return {
        "openapi": "3.0.3",
        "info": {
            "title": "Spur REST API",
            "description": "Slurm's REST API, with the fields that Spur honours",
            "version": f"Slurm-{SLURM_RELEASE}",
        },
        "tags": [{"name": name, "description": text} for name, text in _TAGS.items()],
        "servers": [{"url": "/"}],
        "security": [{"user": [], "token": []}, {"token": []}, {"bearerAuth": []}],
        "paths": paths,
        "components": {"schemas": named, "securitySchemes": _SECURITY},
    }


def _operation(route: Route, version: int, named: dict[str, Schema]) -> dict[str, Any]:
    def content(shape: Shape, description: str) -> dict[str, Any]:
        media = {"application/json": {"schema": shape.schema(version, named)}}
        return {"description": description, "content": media}

    in_path = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"{(\w+)}", route.path)
    ]
    in_query = [
        {"name": name, "in": "query", "description": field.description, "explode": False}
        | {"schema": field.kind.schema(version, named)}
        for name, field in route.query.fields[version].items()
    ]
    responses = {
        "200": content(route.published_reply or route.reply, "It is done"),
        "default": content(BARE_REPLY, "It is refused, and `errors` says why"),
    }
    if route.query is LISTING_QUERY:
        responses["304"] = {"description": "`update_time` is in the future"}
    return {
        "tags": [route.api],
        "operationId": f"{route.api}_{version_name(version).replace('.', '')}_{route.operation}",
        "summary": route.summary,
        "parameters": in_path + in_query,
        **({"requestBody": content(route.body, route.summary)} if route.body else {}),
        "responses": responses,
    }
