"""FMTC on arrays: a site's embedding, and the server's tensor."""
