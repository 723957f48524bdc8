"""PyTorch's bicubic interpolation."""

from bench.peers._resize import Resize


class Operator(Resize):
    mode = "bicubic"
