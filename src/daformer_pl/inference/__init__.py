"""Trained models at work: loading, prediction and export."""
