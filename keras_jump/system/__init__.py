"""The machine that a run is on: its devices, its files, and the sizes that it can take."""
