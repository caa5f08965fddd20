import pytest

from swanlab_ext.model.devices import peak_tflops

KNOWN = {
    "Ascend 910B3": 313,
    "npu (Ascend910B2)": 376,
    "910B4-1": 280,
    "Ascend910_9392": 376,
    "cuda (NVIDIA A800 80GB PCIe)": 312,
    "NVIDIA A100-SXM4-40GB": 312,
    "NVIDIA H100 80GB HBM3": 989,
    "NVIDIA H100 PCIe": 756,
    "NVIDIA H20": 148,
    "NVIDIA H200": 989,
    "NVIDIA L40S": 362,
}
SHARED_BY_SEVERAL = ["Ascend 910", "Ascend910B", "910B", "snt9b", "NVIDIA H100", "H800", "npu", "cpu", "", None]
NOT_LISTED = ["NVIDIA L40", "NVIDIA GB200", "NVIDIA H200 NVL", "NVIDIA GeForce RTX 4090 D", "Ascend 910B2C"]


@pytest.mark.parametrize(("name", "peak"), KNOWN.items())
def test_an_exact_name_tells_the_peak(name, peak):
    assert peak_tflops(name) == peak


@pytest.mark.parametrize("name", [*SHARED_BY_SEVERAL, *NOT_LISTED, "NVIDIA A100-SXM4-40GB MIG 1g.5gb"])
def test_any_other_name_tells_none(name):
    assert peak_tflops(name) is None
