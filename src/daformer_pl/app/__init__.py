"""From a Hydra config to objects, run folders and processes."""
