import pytest
import torch

import fscil_bench
from fscil_bench.registry import Registry

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
METHODS = Registry().entries["method"]


@pytest.mark.parametrize("method", METHODS)
def test_a_gpu_gives_nearly_the_cpus_result_and_a_model_that_a_cpu_opens(run, tmp_path, method):
    options = METHODS[method][0].value.quick_options
    gpu = run(method, device="cuda", cache_dir=tmp_path / "gpu", save="model", **options)
    assert gpu.metrics.average == pytest.approx(run(method, **options).metrics.average, abs=5)
    assert (
        fscil_bench.model_file.load(tmp_path / "model", fscil_bench.settings.Machine(device="cpu")).sessions
        == 4
    )
