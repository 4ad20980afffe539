"""An agent's chip metrics for TensorBoard."""
