"""One module for each library. Each runs in a process of its own."""
