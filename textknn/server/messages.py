"""The bodies of requests and replies. Requests are checked against these; both are published."""

from typing import Annotated, Any, NotRequired, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
from typing_extensions import TypedDict  # pydantic refuses the standard one before Python 3.12

from textknn import settings

MOST_TEXTS = 10_000

Count = Annotated[int, Field(ge=1)]
Name = str | int
Label = Name | float | list[Name]


def _one_of(values: tuple[str, ...]) -> Any:
    """For the description only: the index checks its own choices."""
    return Field(None, json_schema_extra={"enum": [*values, None]})


class Body(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    def require_one(self, *names: str) -> Self:
        if sum(getattr(self, name) is not None for name in names) != 1:
            raise ValueError(f"give exactly one of {', '.join(names)}")
        return self


class Search(Body):
    """One `text`, or many `texts`."""

    text: str | None = None
    texts: list[str] | None = Field(None, max_length=MOST_TEXTS, fail_fast=True)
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


class Question(Search):
    """One `text`, or many `texts`, to label."""

    vote: str | None = _one_of(settings.VOTES)
    min_confidence: float = Field(0, ge=0, le=1, description="Below this, the label is null.")
    top: Count | None = Field(None, description="Also list this many of the likeliest labels.")
    explain: bool = Field(False, description="Also list the neighbours and their shared words.")


class NewDocument(Body):
    text: str
    label: Label
    id: Name | None = None


class Addition(Body):
    documents: list[NewDocument] = Field(max_length=MOST_TEXTS, fail_fast=True)
    replace: bool = Field(True, description="False keeps both when a text or an id comes back.")


class Removal(Body):
    """The documents with these `texts`, these `ids` or this `label`."""

    texts: list[str] | None = Field(None, max_length=MOST_TEXTS, fail_fast=True)
    ids: list[Name] | None = Field(None, max_length=MOST_TEXTS, fail_fast=True)
    label: Label | None = None

    @model_validator(mode="after")
    def _names_documents(self) -> Self:
        return self.require_one("texts", "ids", "label")


class Neighbor(TypedDict):
    id: str
    label: Label
    similarity: float
    snippet: str
    copies: int
    identical: bool
    distance: NotRequired[float]
    file: NotRequired[str]
    row: NotRequired[int]
    vote: NotRequired[float]
    words: NotRequired[list[tuple[str, float]]]
    marks: NotRequired[list[tuple[int, int]]]


class Neighbors(TypedDict):
    candidates: int
    texts: int
    neighbors: list[Neighbor]


class Chance(TypedDict):
    label: str
    confidence: float


class Answer(TypedDict):
    label: str | None
    confidence: float | None
    margin: float | None
    labels: NotRequired[list[str]]
    value: NotRequired[float | None]
    top: NotRequired[list[Chance]]
    candidates: NotRequired[int]
    texts: NotRequired[int]
    neighbors: NotRequired[list[Neighbor]]


class ManyAnswers(TypedDict):
    results: list[Answer]


class ManyNeighbors(TypedDict):
    results: list[Neighbors]


class Forgotten(TypedDict):
    forgotten: int


class Health(TypedDict):
    status: str


class Failure(TypedDict):
    error: str
