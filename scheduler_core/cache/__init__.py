"""What the engine keeps between cycles. It follows the cluster, and every plan leaves it as it was."""
