"""The bodies of requests and replies. Requests are checked against these; both are published."""

from typing import Annotated, Any, Generic, Literal, NotRequired, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, model_validator
from typing_extensions import TypedDict  # pydantic refuses the standard one before Python 3.12

from textknn import settings
from textknn.model.results import Neighbor

MAX_TEXTS = 10_000

Count = Annotated[int, Field(ge=1)]
Name = str | int
Label = Name | float | list[Name]
Result = TypeVar("Result")


def _one_of(values: tuple[str, ...]) -> Any:
    """Lists the values in the OpenAPI description. The index does the checking."""
    return Field(None, json_schema_extra={"enum": [*values, None]})


class Body(BaseModel):
    """A request's body. Unknown fields and values of the wrong type are refused."""

    model_config = ConfigDict(strict=True, extra="forbid")

    def require_one(self, *names: str) -> Self:
        if sum(getattr(self, name) is not None for name in names) != 1:
            raise ValueError(f"give exactly one of {', '.join(names)}")
        return self


class Search(Body):
    """One `text`, or many `texts`."""

    text: str | None = None
    texts: list[str] | None = Field(None, max_length=MAX_TEXTS, fail_fast=True)
    k: Count | None = None
    weighting: str | None = _one_of(settings.WEIGHTINGS)
    metric: str | None = _one_of(settings.METRICS)
    norm: str | None = _one_of(settings.NORMS)

    @model_validator(mode="after")
    def _has_texts(self) -> Self:
        return self.require_one("text", "texts")

    @property
    def all_texts(self) -> list[str]:
        return (self.texts or []) if self.text is None else [self.text]

    def options(self) -> dict[str, Any]:
        """What was given, of the arguments that the library takes."""
        return {n: getattr(self, n) for n in self.model_fields_set - {"text", "texts", "top"}}


class Query(Search):
    """One `text`, or many `texts`, to label."""

    vote: str | None = _one_of(settings.VOTES)
    min_confidence: float = Field(0, ge=0, le=1, description="Below this, the label is null.")
    top: Count | None = Field(None, description="Also list this many of the likeliest labels.")
    explain: bool = Field(False, description="Also list the neighbours and their shared words.")


class NewDocument(Body):
    """A text and its label."""

    text: str
    label: Label
    id: Name | None = None


class Addition(Body):
    """Documents to learn, all or none."""

    documents: list[NewDocument] = Field(max_length=MAX_TEXTS, fail_fast=True)
    replace: bool = Field(True, description="False keeps both when a text or an id comes back.")


class Removal(Body):
    """The documents with these `texts`, these `ids` or this `label`."""

    texts: list[str] | None = Field(None, max_length=MAX_TEXTS, fail_fast=True)
    ids: list[Name] | None = Field(None, max_length=MAX_TEXTS, fail_fast=True)
    label: Label | None = None

    @model_validator(mode="after")
    def _names_documents(self) -> Self:
        return self.require_one("texts", "ids", "label")


class NeighborList(TypedDict):
    """The stored texts that are nearest to a text."""

    candidates: int
    texts: int
    neighbors: list[Neighbor]


class Answer(TypedDict):
    """A text's label. With `explain`, it also has the fields of a list of neighbours."""

    label: str | None
    confidence: float | None
    margin: float | None
    labels: NotRequired[list[str]]
    value: NotRequired[float | None]
    top: NotRequired[list[dict[Literal["label", "confidence"], str | float]]]
    candidates: NotRequired[int]
    texts: NotRequired[int]
    neighbors: NotRequired[list[Neighbor]]


class Results(TypedDict, Generic[Result]):
    """The reply to `texts`: one result for each text, in order."""

    results: list[Result]


Forgotten = dict[Literal["forgotten"], int]
Health = dict[Literal["status"], str]
Failure = dict[Literal["error"], str]
