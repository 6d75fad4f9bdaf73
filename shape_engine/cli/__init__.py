"""The `engine` command: parses arguments, calls the API, and prints the result."""
