"""Modals and App Home."""

import time

from .blockkit import checked_view
from .content import walk
from .errors import refuse_if, require
from .gate import method
from .world import View


class Views:
    def _trigger(self, user):
        id = self._id("trigger")
        self._triggers[id] = {"user": user, "at": time.monotonic(), "used": False}
        return id

    def _exchange(self, workspace, args):
        trigger = self._triggers.get(args["trigger_id"])
        require(trigger and trigger["user"].workspace == workspace, "invalid_trigger_id")
        require(not trigger["used"], "exchanged_trigger_id")
        require(time.monotonic() - trigger["at"] <= self.trigger_lifetime, "expired_trigger_id")
        trigger["used"] = True
        return trigger["user"]

    def _push(self, user, body):
        require(len(self._modals[user]) < 3, "push_limit_reached")
        if any(node.get("type") == "file_input" for node in walk(body)):
            self._need("files:read")
        self._modals[user].append(View(self._id("V"), user, checked_view(body, "modal"), self._ts()))
        return self._modals[user][-1]

    def _redraw(self, view, body, hash=None):
        refuse_if(hash and hash != view.hash, "hash_conflict")
        view.body, view.hash = checked_view(body, view.body["type"]), self._ts()
        return view

    @method("views.open")
    def _views_open(self, workspace, args):
        user = self._exchange(workspace, args)
        self._modals[user].clear()
        return {"view": self._push(user, args["view"]).wire()}

    @method("views.push")
    def _views_push(self, workspace, args):
        user = self._exchange(workspace, args)
        require(self._modals[user], "not_found", "there is no open modal to push onto")
        return {"view": self._push(user, args["view"]).wire()}

    @method("views.update")
    def _views_update(self, workspace, args):
        views = [*self._homes.values(), *(view for stack in self._modals.values() for view in stack)]
        wanted = args.get("view_id") or args["external_id"]
        view = next((v for v in views if wanted in (v.id, v.body.get("external_id"))), None)
        refuse_if(not view or view.user.workspace != workspace, "not_found")
        return {"view": self._redraw(view, args["view"], args.get("hash")).wire()}

    @method("views.publish")
    def _views_publish(self, workspace, args):
        user = self._user(workspace, args["user_id"])
        view = self._homes.get(user) or View(self._id("V"), user, {"type": "home"}, "")
        self._homes[user] = self._redraw(view, args["view"], args.get("hash"))
        return {"view": view.wire()}
