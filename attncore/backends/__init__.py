"""Who computes it. Listing and choosing backends needs no torch; loading one does."""
