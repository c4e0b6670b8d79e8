"""The lab's web pages. A host's page and its script both ask for what the host `loads`."""

from collections.abc import Mapping

from zerortt.lab.hosts import LabHost

Answer = tuple[int, list[tuple[str, str]], bytes]

_PATHS = {"script": "/script.js", "image": "/image.svg", "frame": "/"}
_TAGS = {"script": "script", "image": "img", "frame": "iframe"}


def page_answer(host: LabHost, ports: Mapping[str, int], path: str) -> Answer | None:
    def url(name: str, path: str) -> str:
        return f"https://{name}{'' if ports.get(name, 443) == 443 else f':{ports[name]}'}{path}"

    loads = [(_TAGS[kind], url(name, _PATHS[kind])) for kind, name in (load.split() for load in host.loads)]
    if path == "/" and host.redirect:
        return 301, [("location", url(host.redirect, "/"))], b""
    if path == "/" and loads:
        kind, body = "text/html", "<!doctype html><body>" + "".join(f'<{tag} src="{to}"></{tag}>' for tag, to in loads)
    elif path == _PATHS["script"]:
        lines = (f'document.body.appendChild(document.createElement("{tag}")).src = "{to}";' for tag, to in loads)
        kind, body = "text/javascript", "\n".join(lines)
    elif path == _PATHS["image"]:
        kind, body = "image/svg+xml", '<svg xmlns="http://www.w3.org/2000/svg"/>'
    else:
        return None
    return 200, [("content-type", kind)], body.encode()
