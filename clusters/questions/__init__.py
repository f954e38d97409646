"""Questions that need the engine, such as previews. A request stores one, and a worker of their own answers it.

To add a kind, describe it in `kinds.py`. `asking.ask` and `asking.standing_answer` then serve it.
"""
