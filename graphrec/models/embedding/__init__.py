"""What trained models share: embeddings, hops, a readout, a head and a loss."""
