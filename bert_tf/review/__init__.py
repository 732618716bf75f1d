"""Tools that keep a model good. They work from its answers, and no task knows of them."""
