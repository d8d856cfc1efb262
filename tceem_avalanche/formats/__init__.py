"""Users' files and ours: images, tables, the model file and ONNX."""
