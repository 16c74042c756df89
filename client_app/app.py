"""Flower's entry point on a node. Nothing of ours may import this module.

Flower takes a module that is in `sys.modules` as loaded, and in a simulation the server's thread
could be halfway through it.
"""

from client_app.handlers import app

__all__ = ["app"]
