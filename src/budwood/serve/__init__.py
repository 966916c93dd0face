"""A model behind HTTP, with a web page. It needs the `serve` extra."""

from budwood.serve.app import create_app
from budwood.serve.listening import address_of, listen, server_for
from budwood.serve.settings import Settings

__all__ = ["Settings", "address_of", "create_app", "listen", "server_for"]
