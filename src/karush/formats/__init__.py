"""karush's own model file."""
