"""The bodies of requests and replies. Requests are checked against these; both are published."""

import sys
from typing import Annotated, Any, Generic, Literal, NotRequired, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, create_model, model_validator
from typing_extensions import TypedDict  # pydantic refuses the standard one before Python 3.12

from textknn import mail
from textknn.common import settings

MAX_TEXTS = 10_000
_USUAL_K = 64

Count = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(ge=0, le=1)]
_KINDS: Any = {"count": Count, "share": Share, "switch": bool, "weights": dict[str, float] | str}
Name = str | int
Label = Name | float | list[Name]
Result = TypeVar("Result")


class Body(BaseModel):
    """What a request says. Unknown fields and values of the wrong type are refused."""

    model_config = ConfigDict(strict=True, extra="forbid")

    @property
    def shows_documents(self) -> bool:
        """Whether the reply will list stored documents."""
        return False

    @property
    def reply_rows(self) -> int:
        """About how many neighbours or labels the reply will list."""
        return 0

    def require_one(self, *names: str) -> Self:
        if sum(getattr(self, name) is not None for name in names) != 1:
            raise ValueError(f"give exactly one of {', '.join(names)}")
        return self


class _Options(Body):
    def options(self) -> dict[str, Any]:
        """The library's arguments among the fields. Those left out take the stored values."""
        return {n: getattr(self, n) for n in self.model_fields_set - {"text", "texts", "top"}}


def _field(option: settings.Option) -> tuple[Any, Any]:
    """The type and the default of one of the library's `QueryOptions`."""
    if isinstance(option.values, str):
        return _KINDS[option.values] | None, Field(None, description=option.meaning)
    # The names are only listed here. The index does the checking.
    listed: Any = {"enum": [*option.values, None]}
    return str | None, Field(None, description=option.meaning, json_schema_extra=listed)


def _options_until(stage: settings.Stage) -> Any:
    fields: Any = {name: _field(option) for name, option in settings.options_until(stage).items()}
    return create_model(f"{stage.name.title()}Options", __base__=_Options, **fields)


_SearchOptions: Any = _options_until(settings.Stage.SEARCH)
_VoteOptions: Any = _options_until(settings.Stage.THRESHOLD)


class Search(_SearchOptions):
    """One `text`, or many `texts`."""

    text: str | None = None
    texts: list[str] | None = Field(None, max_length=MAX_TEXTS, fail_fast=True)

    @model_validator(mode="after")
    def _has_texts(self) -> Self:
        return self.require_one("text", "texts")

    @property
    def all_texts(self) -> list[str]:
        return (self.texts or []) if self.text is None else [self.text]

    @property
    def reply_rows(self) -> int:
        return len(self.all_texts) * (self.k or _USUAL_K)


class NeighborSearch(Search):
    """One `text`, or many `texts`, whose neighbours are wanted."""

    full_text: bool = Field(False, description="Also give each neighbour's whole `text`.")

    @property
    def reply_rows(self) -> int:
        return sys.maxsize if self.full_text else super().reply_rows  # A text may be of any size.


class Query(Search, _VoteOptions):
    """One `text`, or many `texts`, to label."""

    top: Count | None = Field(None, description="Also list this many of the likeliest labels.")
    explain: bool = Field(False, description="Also list the neighbours. This needs the token.")

    @property
    def shows_documents(self) -> bool:
        return self.explain

    @property
    def reply_rows(self) -> int:
        return super().reply_rows if self.explain else len(self.all_texts) * (self.top or 0)


class FilterOptions(_VoteOptions):
    """The mail filter's options. They come from the query string, so they arrive as text."""

    model_config = ConfigDict(strict=False)

    min_messages: int = Field(mail.MIN_MESSAGES, ge=0, description="Unsure with fewer per label.")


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


class NeighborReply(TypedDict):
    """A stored text near a query. Only an explanation has `vote` and the fields after it."""

    id: str
    label: Label
    similarity: float
    snippet: str
    copies: int
    identical: bool
    text: NotRequired[str]
    distance: NotRequired[float]
    file: NotRequired[str]
    row: NotRequired[int]
    vote: NotRequired[float]
    words: NotRequired[list[tuple[str, float]]]
    marks: NotRequired[list[tuple[int, int, float]]]
    by_embedding: NotRequired[bool]


class NeighborList(TypedDict):
    """The stored texts that are nearest to a text."""

    candidates: int
    texts: int
    neighbors: list[NeighborReply]


class AnswerReply(TypedDict):
    """A text's label. With `explain`, it also has the fields of a list of neighbours."""

    label: str | None
    confidence: float | None
    margin: float | None
    labels: NotRequired[list[str]]
    is_empty: NotRequired[bool]
    value: NotRequired[float | None]
    top: NotRequired[list[dict[Literal["label", "confidence"], str | float]]]
    candidates: NotRequired[int]
    texts: NotRequired[int]
    neighbors: NotRequired[list[NeighborReply]]


class Results(TypedDict, Generic[Result]):
    """The reply to `texts`: one result for each text, in order."""

    results: list[Result]


Forgotten = dict[Literal["forgotten"], int]
Health = dict[Literal["status"], str]
Failure = dict[Literal["error"], str]
