"""What KerasHub's models need beyond other Keras models. Nothing here imports KerasHub."""
