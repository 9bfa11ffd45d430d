"""Training SPLADE models: mining, the losses, distillation and adaptation."""
