"""What to compute: cases, their masks and their cost, and suites of them. No torch here."""
