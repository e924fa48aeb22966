"""The Backends page."""
