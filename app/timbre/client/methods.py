"""Descriptors that turn a function of `operations` into a client method with the same parameters."""

from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from dataclasses import dataclass
from functools import wraps
from typing import Any, Protocol

from timbre.client.request import ApiRequest, Page


class _Sender(Protocol):
    def _send_request[T](self, request: ApiRequest[T]) -> T: ...


class _AsyncSender(Protocol):
    async def _send_request[T](self, request: ApiRequest[T]) -> T: ...


@dataclass(frozen=True)
class SyncMethod[**P, T]:
    build_request: Callable[P, ApiRequest[T]]

    def __get__(self, client: _Sender, owner: object = None) -> Callable[P, T]:
        @wraps(self.build_request)
        def call_operation(*args: P.args, **kwargs: P.kwargs) -> T:
            return client._send_request(self.build_request(*args, **kwargs))

        return call_operation


@dataclass(frozen=True)
class AsyncMethod[**P, T]:
    build_request: Callable[P, ApiRequest[T]]

    def __get__(self, client: _AsyncSender, owner: object = None) -> Callable[P, Coroutine[Any, Any, T]]:
        @wraps(self.build_request)
        async def call_operation(*args: P.args, **kwargs: P.kwargs) -> T:
            return await client._send_request(self.build_request(*args, **kwargs))

        return call_operation


@dataclass(frozen=True)
class SyncPagedMethod[**P, T]:
    build_request: Callable[P, ApiRequest[Page[T]]]

    def __get__(self, client: _Sender, owner: object = None) -> Callable[P, Iterator[T]]:
        @wraps(self.build_request)
        def iterate_items(*args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
            request = self.build_request(*args, **kwargs)
            while True:
                page = client._send_request(request)
                yield from page.items
                if page.next is None:
                    return
                request = request.replace_cursor(page.next)

        return iterate_items


@dataclass(frozen=True)
class AsyncPagedMethod[**P, T]:
    build_request: Callable[P, ApiRequest[Page[T]]]

    def __get__(self, client: _AsyncSender, owner: object = None) -> Callable[P, AsyncIterator[T]]:
        @wraps(self.build_request)
        async def iterate_items(*args: P.args, **kwargs: P.kwargs) -> AsyncIterator[T]:
            request = self.build_request(*args, **kwargs)
            while True:
                page = await client._send_request(request)
                for item in page.items:
                    yield item
                if page.next is None:
                    return
                request = request.replace_cursor(page.next)

        return iterate_items
