"""What answers a `Predictor`'s requests: a Keras model, a SavedModel, or an ONNX or LiteRT export."""
