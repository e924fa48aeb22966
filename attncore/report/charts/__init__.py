"""A figure is a plain Plotly dictionary, quick to build and fit for either theme."""
