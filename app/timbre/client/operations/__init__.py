"""One function per API operation. Each returns an `ApiRequest`, and becomes a method of both clients."""
