"""What the gateway puts on the wire and takes off it, beside Deno's own fetch."""

import asyncio
import gzip
import zlib

import brotli
import pytest
from hypothesis import given, strategies

from tendril_bot.gateway.relay import PIECE, DamagedBodyError, decoder_for
from tendril_bot.sandbox.launch import base_environment, deno_path

TEXT = b"hello " * 30_000
BODIES = {
    "/gzip": ("gzip", gzip.compress(TEXT)),
    "/cut-gzip": ("gzip", gzip.compress(TEXT)[:-4]),
    "/padded-gzip": ("gzip", gzip.compress(TEXT) + b"\n"),
    "/empty-gzip": ("gzip", b""),
    "/br": ("br", brotli.compress(TEXT, quality=1)),
    "/cut-br": ("br", brotli.compress(TEXT, quality=1)[:-4]),
    "/unknown": ("utf-8", TEXT),
}


@pytest.fixture
async def wire(stack):
    """A server that takes any method, and adds no header of its own. Gives its host and the requests that it saw."""
    seen = []

    async def serve(reader, writer):
        line, *headers = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        seen.append((line, sorted(header.lower() for header in headers)))
        encoding, body = BODIES.get(line.split()[1], ("identity", b"plain"))
        head = f"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Encoding: {encoding}\r\nContent-Length: {len(body)}"
        writer.write(f"{head}\r\n\r\n".encode() + (b"" if line.startswith("HEAD") else body))
        writer.close()

    server = await stack.enter_async_context(await asyncio.start_server(serve, "127.0.0.1", 0))
    return f"127.0.0.1:{server.sockets[0].getsockname()[1]}", seen


async def test_fetch_does_as_denos_own(open_bench, wire, tmp_path):
    host, seen = wire
    code = f"""
        for (const method of ["GET", "HEAD", "post", "patch", "PATCH", "DELETE", "LIST"]) {{
          const {{ headers }} = await fetch("http://{host}/", {{ method }});
          console.log(["content-type", "date", "server"].filter((name) => headers.has(name)));
        }}
        for (const path of {list(BODIES)}) {{
          const response = await fetch("http://{host}" + path);
          console.log(path, await response.text().then((text) => text.length, () => "failed"));
        }}
        Deno.exit();
    """
    (tmp_path / "own.js").write_text(code)
    own = await asyncio.create_subprocess_exec(
        *(deno_path(), "run", f"--allow-net={host}", tmp_path / "own.js"),
        stdout=asyncio.subprocess.PIPE,
        env=base_environment(tmp_path, tmp_path / "deno"),
    )
    own_output, _ = await own.communicate()
    own_requests = seen.copy()
    seen.clear()
    output = await (await open_bench(private_hosts=(host,))).output(code)
    assert output == own_output.decode().strip()
    assert "/cut-gzip failed" in output and "/br 180000" in output
    assert seen == own_requests


async def test_a_node_client_may_use_any_method_and_gets_no_extra_headers(open_bench, wire):
    host, seen = wire
    code = 'import http from "node:http"; http.request(args.url, { method: "LIST" }, (reply) => reply.resume()).end()'
    await (await open_bench(private_hosts=(host,))).output(code, {"url": f"http://{host}"})
    assert seen == [("LIST / HTTP/1.1", [f"host: {host}"])]


PACKERS = [
    ("gzip", gzip.compress),
    ("gzip", lambda data: gzip.compress(data[:5]) + gzip.compress(data[5:])),
    ("deflate", zlib.compress),
    ("deflate", lambda data: zlib.compress(data, wbits=-15)),
    ("br", lambda data: brotli.compress(data, quality=1)),
]


def unpack(encoding, packed, size):
    decoder = decoder_for(encoding)
    pieces = [piece for start in range(0, len(packed), size) for piece in decoder.feed(packed[start : start + size])]
    decoder.finish()
    return pieces


@given(
    strategies.sampled_from(PACKERS),
    strategies.binary(min_size=1, max_size=40),
    strategies.sampled_from([1, 1000, PIECE]),
    strategies.sampled_from([1, 7, PIECE]),
)
def test_a_body_is_unpacked_in_small_pieces_and_a_cut_is_noticed(packer, unit, times, size):
    encoding, pack = packer
    packed = pack(unit * times)
    pieces = unpack(encoding, packed, size)
    assert b"".join(pieces) == unit * times
    assert max(map(len, pieces)) <= 2 * PIECE
    with pytest.raises(DamagedBodyError):
        unpack(encoding, packed[:-1], size)
