"""A payments API behind django-idempotency-key, with its default settings. Only the probe is run against it."""

import itertools
import json
import socket
import time

import uvicorn
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.http import JsonResponse
from django.urls import path

settings.configure(
    ALLOWED_HOSTS=["127.0.0.1"],
    MIDDLEWARE=["idempotency_key.middleware.IdempotencyKeyMiddleware"],
    ROOT_URLCONF=__name__,
)
ids = itertools.count()


def charge(request):
    made = {"id": f"ch_{next(ids)}"}
    time.sleep(0.2)
    return JsonResponse(made, status=500 if json.loads(request.body)["source"] == "tok_500" else 201)


urlpatterns = [path("v1/charges", charge)]

listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(get_asgi_application(), log_level="warning")).run([listener])
