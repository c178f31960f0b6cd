"""The steps of `karush fit`. Each automatic choice is made in one place, with its reason."""
