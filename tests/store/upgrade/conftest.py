"""A store that the real release 0.1.0 wrote."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

import pytest

RELEASE_COMMIT = "e719381"
RELEASE_SCRIPT = Path(__file__).with_name("release_0_1_0.py")


@dataclass
class Release:
    source: Path

    def get_environment(self):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("TXFS_")}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        return environment | {"PYTHONPATH": str(self.source)}

    def run_script(self, *arguments):
        command = [sys.executable, RELEASE_SCRIPT, *arguments]
        return subprocess.run(command, env=self.get_environment(), stdout=subprocess.PIPE, check=True).stdout


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    if sys.platform == "win32":
        pytest.skip("building the 0.1.0 store needs fork")
    git = ["git", "-C", Path(__file__).parents[3]]
    if subprocess.run([*git, "cat-file", "-e", f"{RELEASE_COMMIT}^{{commit}}"], check=False).returncode:
        pytest.skip(f"the release commit {RELEASE_COMMIT} is not in this clone; run `git fetch --unshallow`")
    source = tmp_path_factory.mktemp("release")
    archive = subprocess.check_output([*git, "archive", RELEASE_COMMIT, "txfs", "migrations"])
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extraction_filter = getattr(tarfile, "data_filter", None)
        tar.extractall(source)
    return Release(source)


@pytest.fixture(scope="session")
def reference_directory(release, tmp_path_factory):
    """A directory with a root and a store that only release 0.1.0 has used, and its probe results."""
    directory = tmp_path_factory.mktemp("reference").resolve()
    results = release.run_script("build-and-probe", directory / "root", directory / "store")
    (directory / "results.json").write_bytes(results)
    return directory


@pytest.fixture
def old_store(reference_directory, home):
    """The default store of the scratch home, in the format of 0.1.0 and with no interrupted commit."""
    return shutil.copytree(reference_directory / "store", home / ".txfs")
