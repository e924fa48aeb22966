"""Two runs against each other, and one case across many."""
