"""From what users pass to `fit` to batches whose rows carry ids."""
