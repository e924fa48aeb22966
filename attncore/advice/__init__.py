"""The decision: which setting to use, as typed records. Words are left to `report`."""
