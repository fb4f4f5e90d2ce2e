"""From files on disk to training crops."""
