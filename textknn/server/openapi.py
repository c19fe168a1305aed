"""The OpenAPI description, generated from the table of operations."""

from collections.abc import Sequence
from typing import Any

from pydantic import TypeAdapter

from textknn import __version__
from textknn.server.access import Level
from textknn.server.operations import JSON, Operation
from textknn.server.schemas import Failure

_SECURITY: dict[Level, list[dict[str, Any]]] = {
    Level.PUBLIC: [],
    Level.LABELS: [{}, {"token": []}],  # The empty entry means that the token may be optional.
    Level.DOCUMENTS: [{"token": []}],
}


def describe(operations: Sequence[Operation]) -> dict[str, Any]:
    """Operations without a reply type serve only the page, and are left out."""
    components: dict[str, Any] = {}

    def content(kind: Any, media_type: str = JSON) -> dict[str, Any]:
        schema = TypeAdapter(kind).json_schema(ref_template="#/components/schemas/{model}")
        components.update(schema.pop("$defs", {}))
        return {"content": {media_type: {"schema": schema}}}

    def path(operation: Operation) -> dict[str, Any]:
        described = {
            "operationId": operation.path[1:],
            "summary": operation.summary,
            "security": _SECURITY[operation.level],
            "responses": {
                "200": {"description": "Success", **content(operation.reply, operation.media_type)},
                "default": {"description": "What went wrong", **content(Failure)},
            },
        }
        if operation.body:
            body = content(operation.body, operation.media_type)
            described["requestBody"] = {"required": True, **body}
        if operation.parameters:
            described["parameters"] = [
                {"name": name, "in": "query", "schema": schema}
                for name, schema in operation.parameters.model_json_schema()["properties"].items()
            ]
        return {operation.method.lower(): described}

    paths = {operation.path: path(operation) for operation in operations if operation.reply}
    return {
        "openapi": "3.1.0",
        "info": {"title": "textknn", "version": __version__},
        "servers": [{"url": "."}],  # Relative, so that it holds under a proxy's path prefix.
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }
