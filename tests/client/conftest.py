import asyncio
import inspect
from contextlib import ExitStack

import pytest

import timbre


class BlockingAdapter:
    """Runs the methods of an AsyncClient to completion, so that each test covers both clients."""

    def __init__(self, client, runner):
        self._client, self._runner = client, runner

    def __getattr__(self, name):
        async def call_method(*arguments, **options):
            result = getattr(self._client, name)(*arguments, **options)
            return [item async for item in result] if inspect.isasyncgen(result) else await result

        return lambda *arguments, **options: self._runner.run(call_method(*arguments, **options))


@pytest.fixture(params=["sync", "async"])
def open_client(request):
    with ExitStack() as stack:

        def create_client(*arguments, **options):
            if request.param == "sync":
                return stack.enter_context(timbre.Client(*arguments, **options))
            runner = stack.enter_context(asyncio.Runner())
            adapter = BlockingAdapter(timbre.AsyncClient(*arguments, **options), runner)
            stack.callback(adapter.aclose)
            return adapter

        yield create_client


@pytest.fixture
def tenant_client(open_client, shared_server, server_client):
    return open_client(shared_server.url, server_client.key)
