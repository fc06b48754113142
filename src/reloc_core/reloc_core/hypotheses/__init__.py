"""Sources of a coarse pose: regressors, descriptor matching and retrieval."""
