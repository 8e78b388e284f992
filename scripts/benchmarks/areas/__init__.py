"""One module for each area of the product. Each lists its `WORKLOADS`."""
