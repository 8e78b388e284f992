"""Times bigreg beside its peers. To add workloads, put a module that lists `WORKLOADS` in `areas/`.

The process that runs the contenders must stay small, since a child's peak memory starts at its
parent's. So modules here import heavy libraries only inside the functions that children run.
"""
