"""From files to a model and a list of labels to fix: read, check, featurise, fit, write."""
