"""Flower's entry point on a node. Nothing of ours may import this module.

Flower takes a module that is in `sys.modules` as loaded, and in a simulation the server's thread
could be halfway through it.
"""

import gc

# Flower's own node starts a process for each message, and collecting while importing finds nothing.
gc.disable()
try:
    from client_app.exit import app
finally:
    gc.freeze()
    gc.enable()

__all__ = ["app"]
