"""The report of a run as one HTML file, and its short form for a notebook."""
