"""Reading the files of a report's host search."""

import base64
import json
import zlib


def value_in(script):
    return json.loads(script.read_text().removeprefix("zerorttHostFile(").removesuffix(");\n"))


def hosts_in(shard):
    return json.loads(zlib.decompress(base64.b64decode(value_in(shard))))


def unpacked(path):
    """Return a file's bytes, and for a shard also the text that it holds compressed."""
    text = json.dumps(hosts_in(path), ensure_ascii=False) if path.match("hosts/shard-*.js") else ""
    return path.read_bytes() + text.encode()
