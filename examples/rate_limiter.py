"""A FastAPI service with a rate limiter per tenant: `uvicorn rate_limiter:app` in this folder.

curl -i -H 'X-Tenant: acme' http://127.0.0.1:8000/report
"""

import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Depends, FastAPI, Header, HTTPException, Request

from reactor import Actor, System

BURST = 5
REFILL_SECONDS = 60


class Bucket(Actor):
    def __init__(self) -> None:
        self.tokens = float(BURST)
        self.checked = time.monotonic()

    def take(self) -> float:
        """0 if the request may go ahead, or else the seconds until one may."""
        now, per_second = time.monotonic(), BURST / REFILL_SECONDS
        self.tokens = min(BURST, self.tokens + (now - self.checked) * per_second)
        self.checked = now
        if self.tokens < 1:
            return (1 - self.tokens) / per_second
        self.tokens -= 1
        return 0


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, object]]:
    async with System() as system:
        # A bucket that has been idle this long is full, so nothing is lost by putting it away.
        yield {"buckets": system.entities(Bucket, idle=REFILL_SECONDS)}


async def limited(request: Request, x_tenant: Annotated[str, Header(max_length=64)]) -> str:
    if wait := await request.state.buckets[x_tenant].ask(Bucket.take):
        raise HTTPException(429, "too many requests", {"Retry-After": str(math.ceil(wait))})
    return x_tenant


app = FastAPI(lifespan=lifespan)


@app.get("/report")
async def report(tenant: Annotated[str, Depends(limited)]) -> dict[str, str]:
    return {"tenant": tenant}
