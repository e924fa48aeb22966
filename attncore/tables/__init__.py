"""Other people's files as text and as tables. Nothing here knows what the columns mean."""
