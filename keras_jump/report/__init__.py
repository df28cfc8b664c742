"""Files for people to read."""
