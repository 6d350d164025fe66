"""One short file a command, imported only when it is called."""
