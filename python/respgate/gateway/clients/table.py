"""The client protocols that reach a route through a translator of their own."""

from typing import Any

from respgate.gateway.clients.chat.translator import ChatTranslator
from respgate.gateway.clients.messages.translator import MessagesTranslator
from respgate.gateway.clients.translator import ClientTranslator
from respgate.protocols import Protocol

TRANSLATORS: dict[Protocol, type[ClientTranslator[Any]]] = {
    "messages": MessagesTranslator,
    "chat": ChatTranslator,
}
