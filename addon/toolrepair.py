"""Repairs broken LLM tool calls in flight: mitmdump --listen-host 127.0.0.1 -s addon/toolrepair.py"""

try:
    from mitm_toolrepair.proxy.addon import ToolRepair
except ModuleNotFoundError as error:
    raise ImportError(
        f"toolrepair needs {error.name}, which the Python that runs mitmproxy lacks. "
        "Install its dependencies there (pip install jsonschema orjson regex), or use scripts/run."
    ) from None

addons = [ToolRepair()]
