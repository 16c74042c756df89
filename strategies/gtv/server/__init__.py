"""GTVMin on the server: the graph, the search for alpha, the groups and the diagnosis."""
