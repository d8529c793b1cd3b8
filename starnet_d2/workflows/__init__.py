"""One file for each thing that a user does. The command lines only parse and call these."""
