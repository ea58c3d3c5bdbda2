"""Every file and column of an OUTPUT, computed again from the inputs without any code of the package.

What comes of a random search is held against scikit-learn's search or the planted truth instead.
"""
