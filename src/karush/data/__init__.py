"""Training rows as compiled code reads them: dense or sparse, centred, and summed."""
