"""Skies with maps: ducc0 makes the next ones on the host while the devices summarise the last."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from threading import Semaphore, local
from typing import Any

import ducc0
import jax
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxsep.calibration.summary import Summary, layout, summarise_fields, with_scales
from jaxsep.devices import device_memory, on_cpu
from jaxsep.errors import InputError
from jaxsep.memory import aligned_empty, require_memory
from jaxsep.separation.pixels import as_mask, as_pixels
from jaxsep.separation.status import Status
from jaxsep.spectra.master import Master
from jaxsep.sphere.healpix import latitude_bands
from jaxsep.study.arrays import pack, summary_arrays, to_summary, unpack
from jaxsep.study.plan import Plan
from jaxsep.study.processes import gather
from jaxsep.study.results import BANDS
from jaxsep.trees import join, stack


def simulations_at_once() -> int:
    """One sky's serial parts would leave a many-core host idle, and its accelerator with it."""
    return 1 if on_cpu() else int(np.clip(ducc0.misc.thread_pool_size() // 4, 1, 8))


def skies_in_hand() -> int:
    """The bound on the prefetch: those being simulated, and one for each device."""
    return simulations_at_once() + jax.local_device_count()


def require_study_memory(channels: int, nside: int) -> None:
    """Refuse a study whose foregrounds, skies in hand and working space do not fit."""
    size, skies = 8 * 12 * nside**2, skies_in_hand() * (channels + 1)
    job = f"a study at nside {nside}"
    require_memory(size * (channels + skies + 12 * simulations_at_once()), job)
    on_each = size * (channels + 2 * skies / jax.local_device_count() + 4)
    if not on_cpu() and on_each > device_memory():
        raise InputError(f"{job} needs about {on_each / 1e9:.1f} GB on the GPU; try --device cpu")


def summaries(plan: Plan, rounds: Sequence[range]) -> Generator[Summary]:
    """For each round, the summaries of its skies: at most one from each device of each process."""
    me, processes = jax.process_index(), jax.process_count()
    own = [list(zip(batch[me::processes], jax.local_devices(), strict=False)) for batch in rounds]
    jobs = (job for batch in own for job in batch)
    with closing(_prefetched(_summariser(plan), jobs, skies_in_hand())) as stream:
        for batch, mine in zip(rounds, own, strict=True):
            found = [next(stream) for _ in mine]
            if processes == 1:
                yield stack(found)
                continue
            parts = gather(pack(summary_arrays(stack(found))) if found else b"")
            by_process = join([to_summary(unpack(part)) for part in parts if part])
            order = np.argsort(np.argsort(np.arange(len(batch)) % processes, stable=True))
            yield jax.tree.map(lambda part, order=order: part[order], by_process)


def _summariser(plan: Plan) -> Callable[[int, Any], Summary]:
    """A function from a sky's index and a device to its summary, for several threads at once."""
    simulator = plan.simulator()
    shape = (len(plan.instrument.freqs) + 1, 12 * plan.nside**2)
    used = simulator.mask if plan.mask is None else np.asarray(as_mask(plan.mask, shape[1]))
    used = used * simulator.observed
    if not np.any(used > 0):
        raise InputError(Status.EMPTY_MASK.cause)
    master = None if plan.bin_width is None else Master(used, bins=plan.bin_width, fwhm=plan.fwhm)

    # The foregrounds are added wherever the finished maps are needed first.
    on_host = on_cpu() or bool(plan.domains) or master is not None
    fixed = (
        used,
        layout(latitude_bands(plan.nside, BANDS), plan.regions),
        simulator.noise_cov_under(used),
        None if on_host else simulator.foregrounds,
    )
    resident = {device: jax.device_put(fixed, device) for device in jax.local_devices()}
    turn, thread = Semaphore(simulations_at_once()), local()

    def summarise(index: int, device: Any) -> Summary:
        if not hasattr(thread, "fields"):
            thread.fields = aligned_empty(shape)
        with turn:
            simulator.observe(index, out=thread.fields, foregrounds=on_host)
        mask, division, noise_cov, foregrounds = resident[device]
        with jax.default_device(device):
            fields = thread.fields if on_host else _with_foregrounds(thread.fields, foregrounds)
            pixels = as_pixels(fields, mask)
            summary = summarise_fields(pixels, division, noise_cov, plan.fastica, plan.rule)
            summary = with_scales(summary, fields, used, plan.rule, plan.domains, plan.scales)
            if master is not None:
                summary = summary._replace(spectra=master.cross_spectra(fields))
            # This waits, as it must: JAX reads the buffer in place, and the next sky overwrites it.
            return jax.device_get(summary)

    return summarise


@jax.jit
def _with_foregrounds(
    fields: Float[Array, "channel+1 pixel"], foregrounds: Float[Array, "channel pixel"]
) -> Float[Array, "channel+1 pixel"]:
    return fields.at[:-1].add(foregrounds)


def _prefetched(task: Callable[..., Summary], jobs: Iterable[tuple], ahead: int) -> Generator:
    """Each job's result, in order, with no more than `ahead` jobs begun and not yet taken."""
    pool = ThreadPoolExecutor(ahead)
    submitted = (pool.submit(task, *job) for job in jobs)
    try:
        coming: deque[Future] = deque(islice(submitted, ahead))
        while coming:
            result = coming.popleft().result()
            coming.extend(islice(submitted, 1))
            yield result
    finally:
        pool.shutdown(cancel_futures=True)
