"""Store maintenance: integrity checks, pruning, erasure and relinking."""
