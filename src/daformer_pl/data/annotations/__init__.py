"""Labels as labelling tools export them: named shapes, which are painted into masks."""
