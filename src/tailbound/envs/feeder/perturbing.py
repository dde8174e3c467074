"""New days for training, from parts of the recorded ones, so that none can be learned by heart."""

import jax
import jax.numpy as jnp
import numpy as np

from tailbound.core.arrays import Array, Int
from tailbound.envs.feeder.episodes import Record, lognormal

_REACH = 10  # places in the record from which a part may come, which keeps the season
_KELVINS = 1.5  # the standard deviation of an episode's shift in temperature
_SUN, _LOAD, _PRICE = 0.15, 0.2, 0.15  # and of each day's factors


def perturb(record: Record, places: Int[Array, " day"], key: Array) -> Record:
    """The temperatures of the days at `places`, with other days' sun, prices and loads.

    Each house takes its load from a day of its own.
    """
    days, (recorded, _, houses) = len(places), record.base_load.shape
    reach_key, size_key = jax.random.split(key)
    shape = (days, 3 + houses)
    nearby = places[:, None] + jax.random.randint(reach_key, shape, -_REACH, _REACH + 1)
    # Mirrored at the record's ends, so that every day is drawn equally often.
    nearby %= 2 * recorded
    nearby = jnp.minimum(nearby, 2 * recorded - 1 - nearby)
    sizes = jax.random.normal(size_key, shape, jnp.float32)

    def varied(series: Array, column: int, std: float) -> Array:
        scaled = jnp.asarray(series)[nearby[:, column]] * lognormal(std, sizes[:, column, None])
        return scaled.clip(series.min(), series.max())

    loads = jnp.asarray(record.base_load.swapaxes(1, 2))[nearby[:, 3:], np.arange(houses)]
    loads = loads.swapaxes(1, 2) * lognormal(_LOAD, sizes[:, None, 3:])
    return Record(
        jnp.asarray(record.day_of_year)[places],
        loads.clip(record.base_load.min((0, 1)), record.base_load.max((0, 1))),
        jnp.asarray(record.outdoor)[places] + _KELVINS * sizes[0, 0],
        varied(record.irradiance, 1, _SUN),
        *jax.tree.map(lambda own: varied(own, 2, _PRICE), (record.prices, record.export_prices)),
    )
