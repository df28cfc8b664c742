"""How samples are judged: one file a preset, the evidence for each sample, and the model of the noise."""
