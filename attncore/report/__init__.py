"""The words and the pictures."""
