"""The defaults that `Server` and the command line share."""

HOST = "127.0.0.1"
PORT = 8000
MAX_BODY = "16MB"
TIMEOUT = 10.0
