"""From a model to its attention cases, and from their measurements to a choice of backend."""
