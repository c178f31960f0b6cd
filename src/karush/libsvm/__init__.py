"""Reading and writing LIBSVM's text files: data, models, and the ranges of svm-scale."""
