"""From what is in view to `rule` events. No I/O and no clock of its own, so a replay gives the same."""
