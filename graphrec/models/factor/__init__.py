"""Models that differ in their head, and have no hops unless asked."""
