"""A payments API behind asgi-idempotency-header, with its default settings."""

import asyncio
import socket

import uvicorn
from fastapi import FastAPI
from fastapi.responses import JSONResponse
from idempotency_header_middleware import IdempotencyHeaderMiddleware
from idempotency_header_middleware.backends import MemoryBackend

ledger = []
app = FastAPI()
app.add_middleware(IdempotencyHeaderMiddleware, backend=MemoryBackend())


@app.post("/v1/charges")
async def charge(body: dict):
    made = {"id": f"ch_{len(ledger)}"}
    ledger.append(body | made)
    await asyncio.sleep(0.2)
    return JSONResponse(made, 500 if body["source"] == "tok_500" else 201)


@app.get("/v1/charges")
async def charges():
    return {"data": ledger}


listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
