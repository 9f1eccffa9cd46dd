"""Models over fields, for labelled rows such as clicks."""
