"""From answers to verdicts, metrics and paired comparisons."""
