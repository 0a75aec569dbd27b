"""A mitmproxy addon that sends every connection to loopback, so that a test can use a real provider's name."""


def server_connect(data):
    data.server.sni = data.server.sni or data.server.address[0]
    data.server.address = ("127.0.0.1", data.server.address[1])
