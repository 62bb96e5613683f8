"""Graphs: a view names the nodes and edges, Graphviz places them, and we paint them."""
