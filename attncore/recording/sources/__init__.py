"""One file for each library whose calls are recorded: where to intercept, and how to read them."""
