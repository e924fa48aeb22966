"""Plotly figures as plain dictionaries, which are quick to build and suit either theme."""
