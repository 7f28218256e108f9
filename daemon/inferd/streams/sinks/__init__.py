"""Events and results on their way to the user's own topics and webhooks."""
