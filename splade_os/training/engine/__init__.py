"""The models in training, their losses and the loop."""
