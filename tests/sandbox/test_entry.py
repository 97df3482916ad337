"""Code that waits to be called never passes in silence."""

import pytest

from tendril_bot.domain import Refusal
from tendril_bot.sandbox.syntax import find_unused_entry


@pytest.mark.parametrize(
    "code",
    [
        "export default async function (args) { return args.a; }",
        "export default async function total(args) { console.log(args.a); }",
        "export default (args) => args.a;",
        "export default { fetch() { return new Response(); } };",
        "export default { total: 1 };",
        "const total = async () => 1; export default total;",
        "export async function total(args) { return helper(); } function helper() {}",
        "export const handler = async () => 1;",
        "function total() {} export { total };",
        "async function main() { console.log(1); }",
    ],
)
def test_an_entry_that_nothing_calls_is_found(code):
    entry = find_unused_entry(f'import "node:fs";\n{code}')
    assert (entry.line, entry.is_inert) == (2, True)


@pytest.mark.parametrize(
    "code",
    [
        "export default async function main() {} await main();",
        "function main() {} export default main; if (import.meta.main) main();",
        "export const run = () => {}; setTimeout(run);",
        "function unused() {} await state.set('main', 1);",
        "export const limit = 5; export type Row = string;",
        "// export default function () {}",
    ],
)
def test_ordinary_scripts_have_none(code):
    assert find_unused_entry(code) is None


async def test_it_is_refused_at_registration_and_fails_if_it_was_stored(bench):
    code = "export default async function (args) { return 7; }"
    with pytest.raises(Refusal, match="Line 1: nothing calls"):
        await bench.sandbox.check(code, bench.folder)
    assert "console.log" in await bench.error(code)
    assert "nothing calls" in await bench.error(f"await null; {code}")


async def test_a_script_with_a_result_may_export_what_it_likes(bench):
    code = "export default function unused() {} console.log(7);"
    await bench.sandbox.check(code, bench.folder)
    assert await bench.output(code) == "7"
