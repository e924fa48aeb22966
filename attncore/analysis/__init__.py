"""Rows in; rankings, comparisons and caveats out. Words are left to `report`."""
