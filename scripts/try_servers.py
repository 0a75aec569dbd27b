"""Sends awkward requests to a real Ollama and a real llama-server, directly and through toolrepair. Linux only.

    .venv/bin/python scripts/try_servers.py FOLDER [refusals] [prompt] [drops] [check_ollama] [check_llama]

It installs both in FOLDER from conda-forge, with micromamba, and downloads two SmolLM2 models (4 GB). They then run in
a network namespace that has only loopback, with an empty environment and a fresh HOME.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import httpx
from rig.core import hear
from rig.histories import Result, Said, request_with
from rig.namespace import enter_namespace, is_inside
from rig.proxy import as_a_process, mitmdump
from rig.replies import path_of, tool

SMALL, LARGE = "SmolLM2-135M-Instruct", "SmolLM2-1.7B-Instruct"
MODEL_FILES = ("config.json", "model.safetensors", "special_tokens_map.json", "tokenizer.json", "tokenizer_config.json")
OLLAMA, LLAMA = "http://127.0.0.1:11434", "http://127.0.0.1:8081"
READ = {"read": tool(["path"], path="string")}
HI = Said("user", "Hello.")

# Ollama takes a model to support tools if its template mentions them.
OLLAMA_TEMPLATE = "{{ range .Tools }}{{ . }}{{ end }}{{ range .Messages }}{{ .Role }}: {{ .Content }}\n{{ end }}"
CHATML = "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"
# The rules that the templates of Qwen, Gemma and Mistral have between them, round Hermes tool calls.
STRICT_TEMPLATE = """
{%- set state = namespace(last='') %}
{%- if tools %}{{ '<|im_start|>system\\n<tools>' + (tools | tojson) + '</tools><|im_end|>\\n' }}{% endif %}
{%- for message in messages %}
  {%- if message.role == 'system' and not loop.first %}{{ raise_exception('Only the first message may be system') }}
  {%- elif message.role == 'user' and state.last == 'user' %}{{ raise_exception('Roles must alternate') }}{% endif %}
  {%- set state.last = message.role %}
  {{- '<|im_start|>' + message.role + '\\n' + (message.content or '') }}
  {%- for call in message.tool_calls or [] %}
    {%- if call.id | length != 9 %}{{ raise_exception('A call id must have a length of 9') }}{% endif %}
    {{- '<tool_call>\\n{"name": "' + call.function.name + '", "arguments": ' }}
    {{- (call.function.arguments | tojson) + '}\\n</tool_call>' }}
  {%- endfor %}
  {{- '<|im_end|>\\n' }}
{%- endfor %}
{%- if state.last == 'system' %}{{ raise_exception('There is no user message') }}{% endif %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}
"""


def past_call(arguments, call_id="abcdefghi"):
    return {"steps": [HI, Said("assistant", "", ((call_id, "read", arguments),)), Result(call_id, "read", "Text.")]}


def with_field(field):
    return {"tools": {"read": tool(["path"]) | {"properties": {"path": field}}}}


AWKWARD = {
    "past arguments cut off": past_call('{"path": "a'),
    "past arguments empty": past_call(""),
    "past arguments twice": past_call('{"path": "a"}{"path": "b"}'),
    "long call id": past_call({"path": "a"}, "call_0123456789"),
    "null content": {"steps": [HI, Said("assistant", None), Said("user", "Well?")]},
    "late system message": {"steps": [HI, Said("assistant", "Hi."), Said("system", "Be brief."), HI]},
    "two user messages": {"steps": [HI, HI]},
    "no user message": {"steps": [Said("system", "Say hello.")]},
    "unanchored pattern": with_field({"type": "object", "properties": {"a": {"type": "string", "pattern": "[a-z]+"}}}),
    "boolean schema": with_field(True),
    "boolean items": with_field({"type": "array", "items": True}),
    "upper-case type": with_field({"type": "STRING"}),
    "dangling reference": with_field({"$ref": "#/$defs/gone"}),
    "required: true": {"tools": {"read": tool(path="string") | {"required": True}}},
    "list as the root's type": {"tools": {"read": READ["read"] | {"type": ["object", "null"]}}},
}
WEATHER = {"get_weather": tool(["city"], city="string")}
TASKS = [("chat", "Oslo", -7), ("anthropic", "Lima", 23), ("responses", "Cairo", 38)]


def install(folder):
    for name, package in (("ollama", "ollama=*=cpu*"), ("llama", "llama.cpp=*=cpu*")):
        if not (folder / name).exists():
            subprocess.run(
                ["micromamba", "create", "-qy", "-p", folder / name, "-c", "conda-forge", package], check=True
            )
    for path in (folder / model / name for model in (SMALL, LARGE) for name in MODEL_FILES):
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            url = f"https://huggingface.co/HuggingFaceTB/{path.parent.name}/resolve/main/{path.name}"
            shutil.move(urllib.request.urlretrieve(url)[0], path)


@contextmanager
def serving(command, environment, health_url):
    log = Path(environment["HOME"], f"{command[0].name}.log")
    with log.open("w") as file, subprocess.Popen(command, env=environment, stdout=file, stderr=file) as server:
        try:
            while True:
                assert server.poll() is None, log.read_text()[-2000:]
                with suppress(httpx.TransportError):
                    if httpx.get(health_url).is_success:
                        break
                time.sleep(0.2)
            yield
        finally:
            server.terminate()


def create_model(folder, environment, name, source, template, more=""):
    modelfile = Path(environment["HOME"], "Modelfile")
    modelfile.write_text(f'FROM {source}\nTEMPLATE """{template}"""\nPARAMETER stop <|im_end|>\n{more}\n')
    command = [folder / "ollama/bin/ollama", "create", name, "-f", modelfile]
    subprocess.run(command, env=environment, check=True, capture_output=True)


def ask(url, api, model, steps=(HI,), tools=READ, most_tokens=2, about="", stream=False):
    limits = {"ollama": {"options": {"num_predict": most_tokens, "temperature": 0}}}
    limit = {"max_output_tokens" if api == "responses" else "max_tokens": most_tokens, "temperature": 0}
    body = request_with(api, steps, tools, stream=stream, model=model, **limits.get(api, limit))
    for each in body["tools"] if about else ():
        each.get("function", each)["description"] = about
    return httpx.post(url + path_of(api), json=body, timeout=900)


def compare(title, url, apis, model, requests):
    """Each API has a proxy of its own, so that nothing is learnt from another."""
    is_all_answered = True
    for api in apis:
        refused = [name for name, setup in requests.items() if not ask(url, api, model, **setup).is_success]
        with tempfile.TemporaryDirectory() as home, mitmdump(Path(home), upstream=SimpleNamespace(url=url)) as proxy:
            replies = {name: ask(proxy.url, api, model, **setup) for name, setup in requests.items()}
        left = {name: reply.text for name, reply in replies.items() if not reply.is_success}
        counts = (len(requests), len(requests) - len(refused), len(requests) - len(left))
        print(f"| {title} | {api} | {' | '.join(map(str, counts))} |", *left.items(), flush=True)
        is_all_answered &= not left
    return is_all_answered


def refusals(folder, environment):
    create_model(folder, environment, "plain", folder / SMALL, CHATML)
    create_model(folder, environment, "tooled", "plain", OLLAMA_TEMPLATE)
    apis = ("chat", "anthropic", "responses", "ollama")
    print("| Server | API | Requests | Answered directly | Through toolrepair |\n|---|---|---|---|---|")
    results = [compare("Ollama", OLLAMA, apis, "tooled", AWKWARD)]
    results.append(compare("Ollama, no tool support", OLLAMA, apis, "plain", {"plain": {}, "call": past_call({})}))
    home = Path(environment["HOME"])
    (home / "strict.jinja").write_text(STRICT_TEMPLATE)
    with llama_server(folder, environment, "plain", "--jinja", "--chat-template-file", home / "strict.jinja"):
        results.append(compare("llama-server", LLAMA, apis[:3], "plain", AWKWARD))
    return all(results)


def completes(url, api, city, celsius):
    """Whether the model calls the tool, and then answers in plain text from the result."""
    steps, call = [Said("user", f"What is the temperature in {city}?")], ("get_weather", {"city": city})
    first = ask(url, api, "large", steps, WEATHER, most_tokens=60)
    if not first.is_success or hear(api, first.content, False).calls != [call]:
        print(f"{api}: {first.text[:2000]}", flush=True)
        return False
    steps += [Said("assistant", "", (("c1", *call),)), Result("c1", "get_weather", f'{{"celsius": {celsius}}}')]
    second = ask(url, api, "large", steps, WEATHER, most_tokens=40)
    answer = hear(api, second.content, False).text if second.is_success else ""
    print(f"{api}: {answer!r}", flush=True)
    return str(celsius) in answer and "<" not in answer


def prompt(folder, environment):
    create_model(folder, environment, "large", folder / LARGE, CHATML)
    with tempfile.TemporaryDirectory() as home, mitmdump(Path(home), upstream=SimpleNamespace(url=OLLAMA)) as proxy:
        direct, through = ([completes(url, *task) for task in TASKS] for url in (OLLAMA, proxy.url))
    print(f"{LARGE}, two turns: {sum(direct)} of {len(TASKS)} directly, {sum(through)} through toolrepair")
    return all(through)


def weights_of(environment, name):
    manifest = Path(environment["HOME"], ".ollama/models/manifests").rglob(f"{name}/latest")
    digest = max(json.loads(next(manifest).read_text())["layers"], key=lambda layer: layer["size"])["digest"]
    return Path(environment["HOME"], ".ollama/models/blobs", digest.replace(":", "-"))


def llama_server(folder, environment, model, *flags):
    """This build is slow with 16-bit numbers, so the weights get 8 bits and the cache 32."""
    weights = Path(environment["HOME"], f"{model}.gguf")
    quantize = [folder / "llama/bin/llama-quantize", weights_of(environment, model), weights, "Q8_0"]
    subprocess.run(quantize, env=environment, check=True, capture_output=True)
    command = [folder / "llama/bin/llama-server", "-m", weights, "--alias", model, "--offline", "--port", "8081"]
    command += ["--flash-attn", "off", "--cache-type-k", "f32", "--cache-type-v", "f32"]
    return serving([*command, "--threads", "1", *flags], environment, f"{LLAMA}/health")


def warnings_of_a_cut(folder, environment, window):
    create_model(folder, environment, "windowed", folder / SMALL, OLLAMA_TEMPLATE, f"PARAMETER num_ctx {window}")
    steps = [Said("system", "Keep to the house rules. " * 1000), HI]
    with tempfile.TemporaryDirectory() as home, mitmdump(Path(home), upstream=SimpleNamespace(url=OLLAMA)) as proxy:
        for _ in range(2):
            ask(proxy.url, "anthropic", "windowed", steps, stream=True).raise_for_status()
        warnings = proxy.console.count("prompt-cut")
    print(f"Ollama, a prompt of 6,000 tokens and a window of {window}: {warnings} warnings", flush=True)
    return warnings


def drops(folder, environment):
    is_right = [warnings_of_a_cut(folder, environment, window) for window in (4096, 8192)] == [1, 0]
    create_model(folder, environment, "large", folder / LARGE, CHATML)
    steps, about = [Said("user", "What is the temperature in Oslo?")], "It gives the weather in a city now. " * 20
    with (
        llama_server(folder, environment, "large"),
        tempfile.TemporaryDirectory() as home,
        mitmdump(Path(home), upstream=SimpleNamespace(url=LLAMA), prompt_tools_models="large") as proxy,
    ):
        replies = (ask(url, "chat", "large", steps, WEATHER, 60, about) for url in (LLAMA, proxy.url))
        direct, through = (hear("chat", reply.content, False).calls for reply in replies)
    print(
        f"llama-server, which drops the tools of {LARGE}: {direct} directly, {through} through toolrepair", flush=True
    )
    return is_right and not direct and through == [("get_weather", {"city": "Oslo"})]


def complaint(environment, url, model):
    """Neither server suits an agent as it is set up here, and the check has to say why."""
    ended = as_a_process(environment["HOME"], "check", url, "--model", model, "--seconds", 1500, patience=1800)
    print(ended.stdout, flush=True)
    return ended.stdout if ended.returncode == 1 else ""


def check_ollama(folder, environment):
    create_model(folder, environment, "smollm2", folder / SMALL, CHATML)
    has_cure = "OLLAMA_CONTEXT_LENGTH" in complaint(environment, f"{OLLAMA}/v1", "smollm2")
    return has_cure and "On offer: smollm2" in complaint(environment, OLLAMA, "smolm")


def check_llama(folder, environment):
    create_model(folder, environment, "smollm2", folder / SMALL, CHATML)
    with llama_server(folder, environment, "smollm2", "--ctx-size", "4096"):
        return "--ctx-size" in complaint(environment, f"{LLAMA}/v1", "smollm2")


def main():
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    folder, parts = (
        Path(sys.argv[1]).resolve(),
        {part.__name__: part for part in (refusals, prompt, drops, check_ollama, check_llama)},
    )
    if not is_inside():
        folder.mkdir(parents=True, exist_ok=True)
        install(folder)
    enter_namespace()
    with tempfile.TemporaryDirectory(dir=folder) as home:
        environment = {"HOME": home, "OLLAMA_NO_CLOUD": "1", "OLLAMA_HOST": OLLAMA}
        with serving([folder / "ollama/bin/ollama", "serve"], environment, OLLAMA):
            results = [parts[name](folder, environment) for name in parts if name in (sys.argv[2:] or parts)]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
