"""From a folder or a table to a model and a list of labels to fix."""
