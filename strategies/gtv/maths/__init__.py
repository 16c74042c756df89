"""GTVMin on arrays: graphs, penalties, the server's step and its acceleration."""
