"""Paddle runs MobileNetV2, with random weights, on 4 images of a varying side."""

from collections.abc import Callable

import numpy
import paddle

SIZES = (224, 448, 160, 512, 320, 384)
TOO_LARGE = 2400


def build() -> Callable[[int], numpy.ndarray]:
    paddle.seed(0)
    model = paddle.vision.models.mobilenet_v2()
    model.eval()

    def step(size: int) -> numpy.ndarray:
        with paddle.no_grad():
            return model(paddle.linspace(0, 1, size).expand([4, 3, size, size])).numpy()

    return step
