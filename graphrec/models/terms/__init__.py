"""Terms that are added to any ranking model's scores."""
