"""`font.file`: fetches a font when a tool needs it. As imports they would all be fetched, which is over 250 MB."""

from tendril_bot.domain import Definition, Json
from tendril_bot.domain.tools import taking
from tendril_bot.running.built_ins import BuiltIn
from tendril_bot.running.context import RunContext
from tendril_bot.sandbox import Sandbox

# The list is fixed, so that a name cannot carry data to the package registry.
FAMILIES = ("JP", "KR", "SC", "TC", "Thai", "Devanagari", "Bengali", "Tamil", "Arabic")

FONT_FILE = Definition(
    "font.file",
    "Gives code the path of a Noto Sans .ttf file, for text in an Asian or Arabic script. draw_chart gets its own.",
    triggers=("a font to embed in a PDF or picture",),
    hosts=(),
    parameters=taking({"family": {"enum": list(FAMILIES)}}, "family"),
)


async def font_path(sandbox: Sandbox, family: str) -> str:
    package = f"@expo-google-fonts/noto-sans-{family.lower()}"
    return str(await sandbox.package_file(package, "0.4", f"400Regular/NotoSans{family}_400Regular.ttf"))


def font_built_in(sandbox: Sandbox) -> BuiltIn:
    async def run(args: Json, _context: RunContext) -> str:
        return await font_path(sandbox, args["family"])

    return BuiltIn(FONT_FILE, run)
