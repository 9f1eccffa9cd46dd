"""The `graphrec` command: it parses, calls the library, and prints.

Commands import the library's heavy parts when they run, so that `--help` answers without torch.
"""
