"""Which ranks write a checkpoint."""

import pytest

from keras_demitasse.src.checkpoints.bundle import BundleReader
from mpi_launching import LAUNCHER, launch

pytestmark = pytest.mark.skipif(not LAUNCHER.exists(), reason="needs the package mpich")


def test_every_rank_writes_unless_a_distribution_is_set(tmp_path):
    job = launch(tmp_path, 2, script="checkpoint_job.py")
    assert job.returncode == 0, job.stderr
    for rank in range(2):
        reader = BundleReader(str(tmp_path / f"own-{rank}" / "ckpt-1"))
        assert reader.read_tensor("weight/.ATTRIBUTES/VARIABLE_VALUE") == rank
        assert (tmp_path / f"raised-{rank}").exists()
    assert sorted(path.stem for path in tmp_path.glob("shared/*.index")) == ["ckpt-2", "ckpt-3"]
