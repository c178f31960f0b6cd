"""Tables: reading them, deciding what each column means, and encoding it for an SVM."""
