"""The detection operators against torchvision, on CUDA if both libraries have it."""

import subprocess
import sys
from pathlib import Path

import pytest

import visops

torch = pytest.importorskip("torch")
torchvision = pytest.importorskip("torchvision")

EXAMPLES = Path(__file__).absolute().parents[2] / "examples"


def draw_boxes(count, largest):
    torch.manual_seed(count)
    corners = 300 * torch.rand(count, 2)
    return torch.cat([corners, corners + largest * torch.rand(count, 2) ** 2], 1)


@pytest.mark.parametrize("count", [0, 1, 700, 6000])
def test_nms_keeps_what_torchvision_keeps(device, count):
    boxes, scores = draw_boxes(count, 200), torch.randperm(count).float()
    expected = torchvision.ops.nms(boxes, scores, 0.5).tolist()
    for where in {device, "cpu"}:
        plan = visops.select("nms dtype=f32 boxes=6000 iou=0.5", where, db=[])
        keep, kept = plan(boxes=boxes.to(where), scores=scores.to(where))
        assert keep.tolist() == expected + [-1] * (6000 - int(kept))


def test_fpn_pools_as_multi_scale_roi_align_does(device):
    boxes = draw_boxes(200, 700)
    levels = {f"level{i}": torch.randn(1, 16, 256 >> i, 256 >> i) for i in range(4)}
    pool = torchvision.ops.MultiScaleRoIAlign(list(levels), 7, 2)
    keys = "n=1 c=16 h=256 w=256 levels=4 rois=200 scale=0.25 sampling=2"
    pooled = visops.select(f"roi_align_fpn dtype=f32 {keys}", device, db=[])(
        **{name: level.to(device) for name, level in levels.items()},
        rois=torch.nn.functional.pad(boxes, (1, 0)).to(device),
    )
    torch.testing.assert_close(pooled.cpu(), pool(levels, [boxes], [(1024, 1024)]))


def test_the_example_passes_its_own_check(device, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(EXAMPLES.parent / "python"))
    subprocess.run([sys.executable, EXAMPLES / "mask_rcnn.py", "--device", device], check=True)
