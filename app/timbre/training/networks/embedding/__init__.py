"""Training of the speaker embedding network with PyTorch, and its export to ONNX. Serving never imports this."""
