"""Pydantic models and NumPy arrays reach an actor wherever it lives, and come back."""

import numpy
import pydantic
import pytest
from numpy.typing import NDArray

from reactor import Actor
from tests.values.generated import fingerprint
from tests.values.test_models import validation_error


class Document(pydantic.BaseModel, extra="allow"):
    title: str = pydantic.Field(alias="Title")
    source: pydantic.HttpUrl | None = None
    _score: float = 0.0


class Rejected(Exception):
    pass


class Index(Actor):
    def scale(
        self, document: Document, vector: NDArray[numpy.float32]
    ) -> tuple[Document, NDArray[numpy.float32]]:
        return document, vector * 2

    def reject(self, document: Document, vector: numpy.ndarray) -> None:
        raise Rejected(document, vector)

    def validate(self, is_sendable: bool) -> None:
        raise validation_error((1, 2) if is_sendable else Index)


async def test_models_and_arrays_are_arguments_results_and_parts_of_errors(placement):
    document, vector = Document(Title="a", lang="en"), numpy.ones((2, 3), "f4", order="F")
    document._score = 0.5
    async with placement as place:
        index = await place.actor(Index)
        result = await index.ask(Index.scale, document, vector=vector)
        assert fingerprint(result) == fingerprint((document, vector * 2))
        with pytest.raises(Rejected) as rejected:
            await index.ask(Index.reject, document, vector)
        assert fingerprint(rejected.value.args) == fingerprint((document, vector))
        with pytest.raises(pydantic.ValidationError) as invalid:
            await index.ask(Index.validate, True)
        assert str(invalid.value) == str(validation_error())
        assert repr(invalid.value.errors()) == repr(validation_error().errors())
        with pytest.raises(pydantic.ValidationError, match="4 validation errors for Form"):
            await index.ask(Index.validate, False)
