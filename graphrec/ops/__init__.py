"""Tensors in, tensors out: the kernels that every layer, model and evaluation shares."""
