"""The model folder, and the foreign formats that convert to it."""
