"""Training a regressor on posed views."""
