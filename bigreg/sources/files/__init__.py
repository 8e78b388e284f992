"""Files as a source: finding them, telling their formats, and reading them."""
