"""The sections that fit a node into other tools: `http` and `home_assistant`."""

from typing import Annotated

from inferd.manifest.values import SecretFile, Section, Text, about


class HttpSpec(Section, frozen=True, kw_only=True):
    """The status page and the HTTP routes."""

    listen: Annotated[Text, about("HOST:PORT. Any host but loopback needs a token")] = "127.0.0.1:8780"
    token_file: Annotated[SecretFile | None, about("A file that holds the token that clients must give")] = None


class HomeAssistantSpec(Section, frozen=True, kw_only=True):
    discovery: Annotated[bool, about("Announce the node and its streams to Home Assistant")] = False
