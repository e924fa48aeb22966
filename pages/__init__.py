"""The dashboard: one file for each page, and what they share in shared/."""
