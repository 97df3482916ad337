"""Loopback stand-ins for the package registries."""

import asyncio
import base64
import hashlib
import io
import json
import tarfile
from contextlib import suppress


class NpmRegistry:
    def __init__(self, site):
        self.site = site
        self._versions = {}

    def publish(self, name, version, source, **manifest):
        manifest |= {"name": name, "version": version}
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w:gz") as tar:
            for path, text in {"package.json": json.dumps(manifest), "index.js": source}.items():
                entry = tarfile.TarInfo(f"package/{path}")
                entry.size = len(text)
                tar.addfile(entry, io.BytesIO(text.encode()))
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(archive.getvalue()).digest()).decode()
        path = f"/{name}/-/{version}.tgz"
        versions = self._versions.setdefault(name, {})
        versions[version] = manifest | {"dist": {"tarball": self.site.url + path, "integrity": integrity}}
        self.site.page(path, archive.getvalue())
        self.site.page(f"/{name}", json.dumps({"name": name, "versions": versions, "dist-tags": {"latest": version}}))


class JsrRegistry:
    def __init__(self, site):
        self.site = site
        self._versions = {}

    def publish(self, name, version, source):
        self._versions[version] = {}
        file = {"size": len(source), "checksum": f"sha256-{hashlib.sha256(source.encode()).hexdigest()}"}
        meta = {"exports": {".": "./mod.ts"}, "manifest": {"/mod.ts": file}}
        self.site.page(f"/{name}/meta.json", json.dumps({"versions": self._versions}))
        self.site.page(f"/{name}/{version}_meta.json", json.dumps(meta))
        self.site.page(f"/{name}/{version}/mod.ts", source, content_type="application/typescript")


async def tunnel_to(site):
    """An HTTPS proxy that leads to this site, whichever host is asked for."""

    async def copy(reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def serve(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        site_reader, site_writer = await asyncio.open_connection("127.0.0.1", site.host.split(":")[1])
        await asyncio.gather(copy(reader, site_writer), copy(site_reader, writer))

    return await asyncio.start_server(serve, "127.0.0.1", 0)
