"""Reads the user's data, of whatever format, as `Samples`."""
