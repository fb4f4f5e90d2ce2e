"""What happens around the training step: logs, pictures, saving and speed."""
