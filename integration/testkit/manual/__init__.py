"""Running and checking the fenced blocks of the README and the docs."""
