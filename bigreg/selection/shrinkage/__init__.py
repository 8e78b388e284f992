"""Ridge, the lasso, principal components and partial least squares."""
