"""The plots of a model. matplotlib loads only when one is asked for."""
