"""The Advisor page and its parts."""
