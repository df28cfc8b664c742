"""How samples are judged: the evidence kept for each, and the rules that turn it into verdicts."""
