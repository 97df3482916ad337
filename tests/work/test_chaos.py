import pytest

from tests.chaos import survive_chaos


@pytest.mark.parametrize("seed", [1, 2, 3])
async def test_every_message_gets_exactly_one_outcome(world, seed):
    async def restart(by_force):
        await (world.kill() if by_force else world.stop())
        await world.spawn()

    await world.spawn(model_attempts=2)
    await survive_chaos(world, seed, restart, world.stop)
    assert "reference" not in world.log.read_text()
