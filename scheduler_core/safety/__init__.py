"""What a finished plan must pass before it is carried out on a real cluster."""
