"""The torch back end, for GPUs and for training."""
