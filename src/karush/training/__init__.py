"""From data to a model: formulations, class pairs and calibration."""
