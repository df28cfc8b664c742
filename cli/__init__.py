"""The `keras-jump` command."""
