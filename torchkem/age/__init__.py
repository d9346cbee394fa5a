"""The age v1 format: keys, the header and the encrypted stream. It knows nothing of tensors' names or dtypes."""
