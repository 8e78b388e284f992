"""Every public feature, at three sizes and on odd shapes of data. It has no targets: it finds gaps."""
