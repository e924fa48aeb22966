"""Other people's tables in, and exports out."""
