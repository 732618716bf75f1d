"""Raw text to answers inside one graph, for `predict` and for SavedModel export."""
