"""The front end for index notation: from text to typed trees."""
