"""Training data: corpus splits, augmentation, shards, checkpoints and Dask execution."""
