"""assistant.py CALLS COMMAND...: drives an MCP server with the official client.

CALLS is JSON: a list of each tool's name and arguments. Prints the tools and the answers as JSON.
"""

import asyncio
import json
import sys

from mcp import Client, StdioServerParameters
from mcp.types import TextContent


async def main() -> None:
    answers = []
    async with Client(StdioServerParameters(command=sys.argv[2], args=sys.argv[3:])) as client:
        tools = (await client.list_tools()).tools
        for name, arguments in json.loads(sys.argv[1]):
            result = await client.call_tool(name, arguments)
            text = "".join(part.text for part in result.content if isinstance(part, TextContent))
            answers.append({"is_error": result.is_error, "text": text})
    reading = [tool.name for tool in tools if tool.annotations and tool.annotations.read_only_hint]
    print(json.dumps({"count": len(tools), "reading": reading, "answers": answers}))


asyncio.run(main())
