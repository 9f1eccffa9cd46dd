"""A saved run as a live HTTP service. It needs the extra `serve`."""
