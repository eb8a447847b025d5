# Suspends tasks in known chains of awaits, says "ready", and blocks its loop on its input.

import asyncio
import socket
import sys


async def dozing():
    await asyncio.sleep(3600)


async def locked_out(lock):
    async with lock:
        pass


async def rows(reader):
    yield await reader.readline()


async def listening(reader):
    async for _ in rows(reader):
        pass


async def handle(wait):
    await wait


async def main():
    lock, (near, _far) = asyncio.Lock(), socket.socketpair()
    reader, _writer = await asyncio.open_connection(sock=near)
    await lock.acquire()
    waits = [dozing() for _ in range(3)] + [locked_out(lock) for _ in range(7)]
    waits.append(listening(reader))
    _tasks = [asyncio.create_task(handle(wait)) for wait in waits]
    await asyncio.sleep(0)
    print("ready", flush=True)
    sys.stdin.read()


asyncio.run(main())
