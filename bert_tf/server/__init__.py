"""`bert-tf serve`: a model behind HTTP. It uses only a `Predictor`'s public members."""
