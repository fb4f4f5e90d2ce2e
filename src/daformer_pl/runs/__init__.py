"""From settings to objects, and what the commands do with them. Nothing here knows Hydra."""
