"""A proxy on 127.0.0.1 that delays all that passes through it, as an ssh tunnel does."""

import asyncio
import contextlib
import threading
import time

DELAY_S = 0.06  # each way


async def _relay(reader, writer):
    on_the_way = asyncio.Queue()

    async def deliver():
        while True:
            due, chunk = await on_the_way.get()
            await asyncio.sleep(due - time.monotonic())
            if not chunk:
                return writer.close()
            writer.write(chunk)

    delivery = asyncio.create_task(deliver())
    with contextlib.suppress(OSError):
        while chunk := await reader.read(2**20):
            on_the_way.put_nowait((time.monotonic() + DELAY_S, chunk))
    on_the_way.put_nowait((0, b""))
    await delivery


@contextlib.contextmanager
def slow_link(port):
    """Gives the URL under which the server on `port` answers late."""

    async def connect(from_browser, to_browser):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.gather(_relay(from_browser, to_server), _relay(from_server, to_browser))
        to_server.close()
        to_browser.close()

    async def close():
        proxy.close()
        connections = asyncio.all_tasks() - {asyncio.current_task()}
        for task in connections:
            task.cancel()
        await asyncio.gather(*connections, return_exceptions=True)

    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    starting = asyncio.start_server(connect, "127.0.0.1", 0)
    proxy = asyncio.run_coroutine_threadsafe(starting, loop).result()
    try:
        yield f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
    finally:
        asyncio.run_coroutine_threadsafe(close(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
