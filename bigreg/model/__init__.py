"""What every model is made of, and how it is fitted again."""
