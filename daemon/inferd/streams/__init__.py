"""Sources watched by models: live results, state and events. `feature.py` is the way in."""
