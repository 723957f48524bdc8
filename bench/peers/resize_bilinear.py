"""PyTorch's bilinear interpolation."""

from bench.peers._resize import Resize


class Operator(Resize):
    mode = "bilinear"
