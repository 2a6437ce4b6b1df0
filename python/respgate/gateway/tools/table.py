"""The tools that the gateway can run."""

from respgate.gateway.tools.mcp.tool import McpTool
from respgate.gateway.tools.search import WebSearch
from respgate.gateway.tools.tool import HostedTool

TOOLS: tuple[type[HostedTool], ...] = (McpTool, WebSearch)
KINDS = tuple(tool.kind for tool in TOOLS)
