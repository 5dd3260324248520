"""Models, checkpoints, data sets and training. `data` and `drawn` import without torch."""
