"""The one trainer, with its sampler, optimiser and checkpoints."""
