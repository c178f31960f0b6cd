"""The scikit-learn interface: validate, call the training layer, and expose the result."""
