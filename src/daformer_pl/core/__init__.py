"""The small leaves that every package may use."""
