"""Small ONNX speaker networks for tests."""

import numpy as np
import onnx
import onnx.parser

from timbre.engine.methods.onnx_network import OnnxNetwork

WEIGHTS = np.random.default_rng(0).normal(size=(80, 64)).astype(np.float32)
WEIGHTS -= WEIGHTS.mean(axis=0)
POOLING_GRAPH = (
    "hidden = MatMul(feature, weights) size = Abs(hidden) out = ReduceMean <axes = [1], keepdims = 0> (size)"
)


def build_onnx_model(body=POOLING_GRAPH, inputs="float[B, T, 80] feature", input_name="feature"):
    """By default, the output is the mean absolute value of random projections of the filter-bank energies."""
    text = f'<ir_version: 8, opset_import: ["" : 14, "custom" : 1]> tiny ({inputs}) => (float[B, R] out) {{ {body} }}'
    model = onnx.parser.parse_model(text.replace("feature", input_name))
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "weights"))
    return model


def load_network(model, window_function=None):
    return OnnxNetwork(np.frombuffer(model.SerializeToString(), np.uint8), window_function)


def write_onnx_model(path, model=None):
    path.write_bytes((model or build_onnx_model()).SerializeToString())
    return str(path)
