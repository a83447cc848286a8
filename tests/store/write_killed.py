"""Write the data directory of a daemon that was killed: `python write_killed.py DIRECTORY`.

Run it with PYTHONPATH and the working directory at a checkout of the release that is wanted.
It holds what `tests/formats/write.py` puts in, with all that came by the sockets still in the log.
"""

import os
import shutil
import sys
from pathlib import Path

from tests.aws.support import Aws
from tests.formats import write
from tests.support.moto_server import ENVIRONMENT


def main(directory):
    os.environ.update(ENVIRONMENT)
    with Aws(write.CONFIG, "--clock", "manual") as daemon:
        (daemon.directory / "broken").touch()
        daemon.control.call("target/pause", name="held")
        write.fill_through_the_api(daemon)
        daemon.wait()
        assert daemon.stop() == 0
        daemon.start()
        write.fill_through_the_sockets(daemon)
        daemon.wait()
        daemon.kill()
        directory.mkdir()
        for path in daemon.data_dir.glob("eventd.db*"):
            shutil.copy(path, directory)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
