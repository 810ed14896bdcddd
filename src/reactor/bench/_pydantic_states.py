"""Durable entities whose states are Pydantic models, and the same states as Structs.

Only the workloads that need this module import it, so that no other runs with Pydantic loaded.
"""

import msgspec
import pydantic

from reactor.store import DurableActor


class OrderModel(pydantic.BaseModel):
    n: int = 0
    lines: list[str] = [f"item {n:4}" for n in range(100)]


class LineModel(pydantic.BaseModel):
    name: str
    count: int
    price: float


class BasketModel(pydantic.BaseModel):
    n: int = 0
    lines: list[LineModel] = [LineModel(name=f"item {n:4}", count=n, price=2.5) for n in range(30)]


class LineStruct(msgspec.Struct):
    name: str
    count: int
    price: float


class BasketStruct(msgspec.Struct):
    n: int = 0
    lines: list[LineStruct] = msgspec.field(
        default_factory=lambda: [LineStruct(f"item {n:4}", n, 2.5) for n in range(30)]
    )


class ModelOrders(DurableActor[OrderModel]):
    def add(self, k: int) -> int:
        self.state.n += k
        return self.state.n


class ModelBaskets(DurableActor[BasketModel]):
    def add(self, k: int) -> int:
        self.state.n += k
        return self.state.n


class StructBaskets(DurableActor[BasketStruct]):
    def add(self, k: int) -> int:
        self.state.n += k
        return self.state.n
