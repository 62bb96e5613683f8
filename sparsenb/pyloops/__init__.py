"""The front end for loop nests written in Python."""
