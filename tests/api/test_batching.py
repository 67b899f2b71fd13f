import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from timbre.api.batching import RequestBatcher
from timbre.api.thread_pool import BoundedThreadPool
from timbre.services.metrics import Metrics

CLIENT_COUNT, BATCH_SIZE = 20, 4


def test_continuous_batches_do_not_starve_other_tasks():
    processed_values = []

    def double_values(values):
        batch = list(islice(values, BATCH_SIZE))
        time.sleep(0.001)
        processed_values.extend(batch)
        return [2 * value for value in batch]

    async def send_requests(batcher, value):
        for _ in range(50):
            assert await batcher.process_request(value) == 2 * value

    async def count_preceding_requests(pool):
        while len(processed_values) < 200:
            await asyncio.sleep(0)
        initial_count = len(processed_values)
        return await pool.run_task(lambda: len(processed_values) - initial_count)

    async def run_clients(pool):
        batcher = RequestBatcher(pool, double_values)
        clients = (send_requests(batcher, value) for value in range(CLIENT_COUNT))
        return await asyncio.gather(count_preceding_requests(pool), *clients)

    with ThreadPoolExecutor(1) as executor:
        pool = BoundedThreadPool(executor, 1, 64, Metrics().stages.labels("queue"))
        preceding_count, *_ = asyncio.run(run_clients(pool))
    assert preceding_count <= CLIENT_COUNT + BATCH_SIZE
