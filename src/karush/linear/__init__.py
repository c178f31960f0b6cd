"""Solvers for linear SVMs. They hold w itself, so a step costs a pass over X and no kernel values.

Notation, which every file here shares:

    A   the design matrix [X, constant], whose last column stands for the intercept
    w   the weights, with a column for each decision function f = A·w
    r   the residuals, target − f(x)
    C   the factor of a row's loss: the estimator's C times the row's weight
    β   the signed multipliers, y·α for a classifier
    u   β/C, that is ±α/C, which for the hinge loss lies between −1 and 1

`data` turns a task and its rows into problems, `fit` solves them by the methods that `solve`
chooses, and `audit` certifies the result.
"""
