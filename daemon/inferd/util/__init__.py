"""Small tools that know nothing of models, streams or the broker."""
