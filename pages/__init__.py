"""The dashboard. A page is a file, or a folder if it has parts of its own."""
