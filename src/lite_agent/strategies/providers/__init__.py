"""Model providers. Their clients and libraries are imported on first use."""
