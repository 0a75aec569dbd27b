"""The mitmproxy side: hooks, options, hosts and output."""
