"""The test cases of ONNX's nodes, from its package."""

import functools
import warnings

import pytest

nodes = pytest.importorskip("onnx.backend.test.case.node")


@functools.cache
def node_cases():
    """By name. ONNX makes them as it imports their modules, so only one call can choose some."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # some overflow on purpose
        return {case.name: case for case in nodes.collect_testcases(None)}
