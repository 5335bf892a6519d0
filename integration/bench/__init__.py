"""Times Borrowser beside its peers: `python -m bench --help`."""
