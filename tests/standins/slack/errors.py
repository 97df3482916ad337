"""The two ways in which a Web API call is turned down."""


class Refused(Exception):
    """`ok: false` for a reason that a correct app can meet, such as a missing scope."""

    def __init__(self, code, detail="", **fields):
        super().__init__(f"{code}: {detail}" if detail else code)
        self.body = {"ok": False, "error": code, **fields}
        if detail:
            self.body["response_metadata"] = {"messages": [f"[ERROR] {detail}"]}


class Violation(Refused):
    """`ok: false` because the app broke a limit or the schema."""


def require(condition, code, detail=""):
    if not condition:
        raise Violation(code, detail)


def refuse_if(condition, code):
    if condition:
        raise Refused(code)
