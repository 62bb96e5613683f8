"""Takes users' arrays as they come, and checks them before machine code trusts them."""
