"""Tools for reviewing models and labels. They work from a model's answers, and no task imports them."""
