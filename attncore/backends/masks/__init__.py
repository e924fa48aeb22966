"""A case's mask on a device: as booleans, and in the forms that libraries take."""
