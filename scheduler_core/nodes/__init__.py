"""Which nodes a pod may use, how much room they have, and where a step's pods go."""
