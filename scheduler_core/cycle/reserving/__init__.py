"""Keeps a wide job from starving behind a stream of small ones, without idling the room that it waits for."""
