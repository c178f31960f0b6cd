"""Methods that solve a `DualProblem`, without knowing which SVM it is."""
