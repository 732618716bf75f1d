"""A folder for each task, and the fine-tuning flow that they share."""
