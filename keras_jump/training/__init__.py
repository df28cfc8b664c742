"""The machinery of a model that trains on some samples and not on others."""
