"""A shop with a bug, for work.py to find."""

from wsgiref.simple_server import make_server

import cents


def total(basket):
    return cents.show(sum(price + count for price, count in basket))


def application(_request, respond):
    respond("200 OK", [("content-type", "text/plain")])
    return [f"{total([(250, 4), (99, 1)])}\n".encode()]


if __name__ == "__main__":
    with make_server("localhost", 8000, application) as server:
        print("the shop is open", flush=True)
        server.serve_forever()
