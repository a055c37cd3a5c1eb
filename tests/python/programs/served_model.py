"""A real model behind WSGI and ASGI. Each request has room reserved for it."""

import os
import time

import torch
from fastapi import FastAPI
from fastapi.concurrency import run_in_threadpool
from torchvision.models import resnet18

import lowtide

ROOM = os.environ["REQUEST_ROOM"]

torch.set_num_threads(1)
torch.manual_seed(0)
model = resnet18().eval()


def predict():
    with torch.inference_mode():
        features = torch.ones(300 << 20, dtype=torch.uint8)  # The budget has room for one of these.
        time.sleep(0.1)
        return f"{os.getpid()} {model(torch.ones(2, 3, 64, 64) * features[0]).argmax()}"


def wsgi(environ, start_response):
    with lowtide.reserve(ROOM, timeout=60):
        answer = predict()
    start_response("200 OK", [])
    return [answer.encode()]


asgi = FastAPI()


@asgi.get("/predict")
async def serve():
    async with lowtide.reserve(ROOM, timeout=60):
        return await run_in_threadpool(predict)
