"""Skills and hooks, the plugins that package them, and the trust that lets them run."""
