import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from controller.database import Database
from controller.settings import load_settings


def test_an_urgent_writer_does_not_wait_in_line(tmp_path):
    served = threading.Event()

    def write(**options):
        with database.write(**options):
            served.set()

    with closing(Database(load_settings(tmp_path, {}))) as database, ThreadPoolExecutor() as threads:
        with database._line:
            ordinary = threads.submit(write)
            assert not served.wait(0.1)
            threads.submit(write, urgent=True).result(60)
        ordinary.result(60)
