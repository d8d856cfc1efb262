"""A second thread, for work whose operations are too small to share among the cores."""

import threading
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager

import torch


def can_split() -> bool:
    """Whether `second_thread` may be used. A program's other threads are parallel already."""
    if torch.is_autocast_enabled("cpu"):
        return False
    return torch.get_num_threads() > 1 and threading.current_thread() is threading.main_thread()


@contextmanager
def second_thread() -> Iterator[Executor]:
    """It takes no gradients. Until the block ends, it and this one have half of torch's threads."""
    threads = torch.get_num_threads()

    def start() -> None:
        torch.get_num_threads()  # or its first operation would set the number anew
        torch.set_num_threads(threads // 2)
        torch.set_grad_enabled(False)

    executor = ThreadPoolExecutor(1, initializer=start)
    try:
        torch.set_num_threads(threads // 2)
        yield executor
    finally:
        try:
            executor.shutdown(cancel_futures=True)
        finally:
            torch.set_num_threads(threads)
