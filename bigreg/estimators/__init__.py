"""The ways to estimate a model. Each is a module or a folder."""
