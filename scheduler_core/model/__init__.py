"""Plain values: a cluster's objects, the settings, and the plan with its reasons."""
