"""Changes how the pools behave: their settings, their cache and their pressure callbacks."""
