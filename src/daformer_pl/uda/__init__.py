"""The adaptation method: tensors in, tensors out."""
