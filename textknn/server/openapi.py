"""The OpenAPI description, generated from the table of operations."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from pydantic import TypeAdapter

from textknn.server.operations import Operation
from textknn.server.schemas import Failure


def describe(operations: Sequence[Operation], needs_token: Sequence[Operation]) -> dict[str, Any]:
    components: dict[str, Any] = {}

    def as_json(kind: Any) -> dict[str, Any]:
        schema = TypeAdapter(kind).json_schema(ref_template="#/components/schemas/{model}")
        components.update(schema.pop("$defs", {}))
        return {"content": {"application/json": {"schema": schema}}}

    def path(operation: Operation) -> dict[str, Any]:
        described = {
            "operationId": operation.name,
            "summary": operation.summary,
            "security": [{"token": []}] if operation in needs_token else [],
            "responses": {
                "200": {"description": "Success", **as_json(operation.reply)},
                "default": {"description": "What went wrong", **as_json(Failure)},
            },
        }
        if operation.body:
            described["requestBody"] = {"required": True, **as_json(operation.body)}
        return {operation.method.lower(): described}

    paths = {f"/{operation.name}": path(operation) for operation in operations}
    del components["Neighbor"]["required"]  # A reply leaves out the fields that are None.
    return {
        "openapi": "3.1.0",
        "info": {"title": "textknn", "version": version("textknn")},
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }
