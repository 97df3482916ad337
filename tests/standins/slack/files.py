"""File downloads and the three steps of an upload."""

import mimetypes

from aiohttp import web

from .errors import refuse_if, require
from .gate import Call, method
from .world import File

SIGN_IN_PAGE = "<!DOCTYPE html><html><head><title>Slack</title></head><body>Sign in to your workspace</body></html>"


class Files:
    def _add_file(self, workspace, name, content, mimetype=None):
        content = content.encode() if isinstance(content, str) else content
        mimetype = mimetype or mimetypes.guess_type(name)[0] or "application/octet-stream"
        file = File(self._id("F"), name, content, mimetype, workspace, size=len(content))
        self.files[file.id] = file
        return file

    def _file(self, workspace, id):
        refuse_if(id not in self.files or self.files[id].workspace != workspace, "file_not_found")
        return self.files[id]

    @method("files.info", "files:read")
    def _files_info(self, workspace, args):
        return {"file": self._file(workspace, args["file"]).wire(self.url)}

    @method("files.getUploadURLExternal", "files:write")
    def _get_upload_url(self, workspace, args):
        require(int(args["length"]) > 0, "invalid_arguments", "length must be above zero")
        require(not args.get("snippet_type") or int(args["length"]) <= 2**20, "snippet_too_large")
        file = self._add_file(workspace, args["filename"], b"")
        file.size, file.completed = int(args["length"]), False
        return {"file_id": file.id, "upload_url": f"{self.url}/files/{file.id}/upload"}

    @method("files.completeUploadExternal", "files:write")
    def _complete_upload(self, workspace, args):
        files = [self._file(workspace, entry["id"]) for entry in args["files"]]
        target = args.get("channel_id") or args.get("channels")
        channel = target and self._channel(workspace, target)
        for file, entry in zip(files, args["files"], strict=True):
            refuse_if(file.completed, "file_not_found")
            require(len(file.content) == file.size, "invalid_arguments", "the upload is not of the declared length")
            file.title, file.completed = entry.get("title", ""), True
        if channel:
            blocks = self._blocks(args.get("blocks", []))
            self._post(channel, args.get("thread_ts"), text=args.get("initial_comment", ""), blocks=blocks, files=files)
        return {"files": [file.wire(self.url) for file in files]}

    async def _serve_upload(self, http):
        file, content = self.files[http.match_info["id"]], await http.read()

        def perform():
            file.content = content
            return web.Response(text=f"OK - {len(content)}")

        return await self._guarded(http, Call("upload", {"file": file.id}, file.workspace), perform)

    async def _serve_download(self, http):
        file = self.files[http.match_info["id"]]

        def perform():
            if (
                http.headers.get("Authorization") == f"Bearer {file.workspace.bot_token}"
                and "files:read" in self.scopes
            ):
                return web.Response(body=file.content, content_type=file.mimetype)
            return web.Response(text=SIGN_IN_PAGE, content_type="text/html")

        return await self._guarded(http, Call("download", {"file": file.id}, file.workspace), perform)
