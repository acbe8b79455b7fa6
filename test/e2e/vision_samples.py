"""Calls of pooling, resizing and sampling operators, one Python expression a line."""

import torch

NAN, INF = torch.nan, torch.inf


def operands(dtype):
    """Every float tensor has `dtype`."""
    odd = torch.randint(3, (1, 2, 6, 20)).float()
    odd[0, 0, :3, :4] = -INF
    odd[0, 1, 2, 3] = odd[0, 1, 2, 4] = odd[0, 1, 3, 2] = NAN
    floats = {
        "line": torch.randn(2, 3, 41),
        "image": torch.randn(2, 4, 7, 9),
        "even": torch.randn(2, 4, 6, 8),
        "single": torch.randn(3, 5, 6),
        "volume": torch.randn(1, 2, 4, 5, 6),
        "dot": torch.randn(2, 2, 1, 1),
        "nothing": torch.randn(0, 2, 4, 4),
        "ties": torch.randint(3, (2, 2, 7, 20)).float(),
        "odd": odd,
        "columns": torch.randn(2, 12, 12),
        # Odd sixty-fourths: exact in every float type, and never on a pixel's edge.
        "grid": (2 * torch.randint(-80, 80, (2, 3, 5, 2)) + 1) / 64,
        "grid3": (2 * torch.randint(-50, 50, (1, 2, 3, 2, 3)) + 1) / 64,
        "theta": torch.randn(2, 2, 3),
        "theta3": torch.randn(2, 3, 4),
        "gain": torch.randn(4),
        "shift": torch.randn(4),
    }
    others = {
        "centre": torch.randn(4).to(dtype),
        "spread": (0.5 + torch.rand(4)).to(dtype),
        "bytes": torch.randint(256, (1, 2, 5, 6), dtype=torch.uint8),
        "whole": torch.randint(-9, 9, (1, 2, 5, 6)),
        "points": torch.tensor([[-1, 1], [0, 0.25], [1e4, 0], [1, -1]]).to(dtype),
    }
    return {name: t.to(dtype).requires_grad_() for name, t in floats.items()} | others


#: These run forward and backward, as exported and after run_decompositions().
FAMILIES = {
    "average pooling": """
        F.avg_pool1d(line, 3), F.avg_pool1d(line, 4, 3, 2, True, False)
        F.avg_pool1d(line, 20), F.avg_pool1d(line, 19, 5, 7, True)
        F.avg_pool2d(image, 2), F.avg_pool2d(single, 3, 1, 1, count_include_pad=False)
        F.avg_pool2d(image, (4, 3), (2, 3), 1, True), F.avg_pool2d(dot, 2, 2, 1, True, False)
        F.avg_pool2d(image, 2, ceil_mode=True, divisor_override=3), F.avg_pool2d(nothing, 2)
        F.avg_pool3d(volume, (2, 3, 2), 2, (1, 0, 1), True), F.lp_pool2d(image, 2, 2)
        F.adaptive_avg_pool1d(line, 6), F.adaptive_avg_pool2d(image, 1)
        F.adaptive_avg_pool2d(image, (3, 11)), F.adaptive_avg_pool2d(even, (None, 2))
        F.adaptive_avg_pool3d(volume, (3, 1, 2)), F.interpolate(even, (4, 4), mode="area")
        F.local_response_norm(image, 3, alpha=0.5)
    """,
    "max pooling": """
        F.max_pool1d(line, 3), *F.max_pool1d(line, 4, 3, 2, 2, True, True)
        *F.max_pool1d(line, 20, return_indices=True)
        F.max_pool2d(image, 2), F.max_pool2d(nothing, 2), F.max_pool2d(single, 2, ceil_mode=True)
        *F.max_pool2d(ties, 3, 2, 1, return_indices=True)
        *F.max_pool2d(ties, (4, 5), (1, 2), (2, 1), (2, 1), True, True)
        *F.max_pool2d(odd, 3, 1, 1, return_indices=True)
        *F.max_pool2d(odd, (2, 17), 2, (1, 8), return_indices=True)
        *F.max_pool3d(volume, (2, 3, 2), 2, 1, ceil_mode=True, return_indices=True)
        *F.adaptive_max_pool1d(line, 6, True), *F.adaptive_max_pool2d(ties, (3, 1), True)
        *F.adaptive_max_pool2d(odd, (4, 7), True), *F.adaptive_max_pool3d(volume, (2, 7, 3), True)
        F.max_unpool2d(*F.max_pool2d(even, 2, return_indices=True), 2)
        F.max_unpool3d(*F.max_pool3d(volume, 2, return_indices=True), 2, output_size=(4, 5, 6))
    """,
    "interpolation": """
        F.interpolate(line, 17), F.interpolate(image, scale_factor=(2, 3))
        F.interpolate(image, scale_factor=1.7), F.interpolate(volume, (3, 10, 7))
        F.interpolate(image, (5, 18), mode="nearest-exact"), F.interpolate(bytes, (7, 4))
        F.interpolate(line, scale_factor=0.6, mode="linear")
        F.interpolate(image, scale_factor=2, mode="bilinear")
        F.interpolate(image, (1, 13), mode="bilinear", align_corners=True)
        F.interpolate(dot, (3, 2), mode="bilinear"), F.interpolate(nothing, 3, mode="bilinear")
        F.interpolate(volume, (5, 3, 8), mode="trilinear")
        F.interpolate(image, scale_factor=(1.7, 0.6), mode="bicubic")
        F.interpolate(even, (9, 3), mode="bicubic", align_corners=True)
        aten.upsample_bilinear2d(image, (10, 5), False, 1.5, 0.6)
        aten.upsample_nearest2d(image, (10, 5), 1.5, None)
    """,
    "patches": """
        F.pixel_shuffle(image, 2), F.pixel_unshuffle(even, 2), F.channel_shuffle(image, 2)
        F.unfold(even, 2, stride=2), F.unfold(single, (2, 3), (2, 1), (1, 2), (1, 2))
        F.unfold(ties, (1, 18), padding=(0, 1))
        F.fold(columns, (4, 5), 2), F.fold(columns[0], (5, 8), (3, 2), (1, 2), 1, 2)
        aten.reflection_pad1d(line, (3, 1)), aten.reflection_pad2d(image, (1, 2, 3, -1))
        aten.reflection_pad3d(volume, (1, 2, 0, 1, 2, 1)), aten.replication_pad1d(line, (0, 2))
        aten.replication_pad2d(image, (2, -1, 1, 9)), aten.replication_pad3d(volume, (1,) * 6)
        F.pad(volume, (1, 2, 0, 1, 2, 1), "circular")
    """,
    "sampling": """
        F.grid_sample(image, grid, "bilinear", "zeros", False)
        F.grid_sample(image, grid, "bilinear", "border", True)
        F.grid_sample(image, grid, "bilinear", "reflection", False)
        F.grid_sample(image, grid, "nearest", "reflection", True)
        F.grid_sample(image, grid, "bicubic", "zeros", True)
        F.grid_sample(image, grid, "bicubic", "reflection", False)
        F.grid_sample(image, points.view(2, 2, 1, 2), "nearest", "zeros", False)
        F.grid_sample(volume, grid3, "bilinear", "zeros", False)
        F.grid_sample(volume, grid3, "bilinear", "reflection", True)
        F.affine_grid(theta, (2, 1, 3, 4), False), F.affine_grid(theta, (2, 1, 5, 2), True)
        F.affine_grid(theta3, (2, 1, 2, 1, 4), False)
    """,
}

#: PyTorch's CPU kernels take only f32 and f64.
ANTIALIASED = """
    F.interpolate(ties, (3, 6), mode="bilinear", antialias=True)
    F.interpolate(image, scale_factor=(1.7, 0.45), mode="bicubic", antialias=True)
    F.interpolate(ties, (9, 4), mode="bicubic", antialias=True, align_corners=True)
    aten._upsample_lanczos2d_aa(ties, (9, 6), False)
"""

#: What a joint forward-backward graph calls, and forms that take no gradient.
FORWARD_ONLY = """
    aten.avg_pool2d_backward(image[..., :4, :5], image, [3], [2], [1], True, False, None)
    aten.avg_pool3d_backward(volume[..., :2, :2, :3], volume, [2] * 3, [], [0] * 3, False, True, 3)
    aten._adaptive_avg_pool2d_backward(even, image)
    aten.max_pool2d_with_indices_backward(\
        ties[..., :4, :10], ties, [3, 3], [2, 2], [1, 1], [1, 1], False,\
        F.max_pool2d(ties, 3, 2, 1, return_indices=True)[1])
    aten.adaptive_max_pool2d_backward(even, image, F.adaptive_max_pool2d(image, (6, 8), True)[1])
    aten.upsample_bilinear2d_backward(even, (6, 8), (2, 4, 5, 11), False)
    aten.upsample_nearest2d_backward(even, (6, 8), (2, 4, 3, 5))
    aten.reflection_pad2d_backward(image, even, (1, 0, 0, 1))
    aten.unfold_backward(image, (2, 15, 7), 1, 9, 2)
    *aten.grid_sampler_2d_backward(even[..., :3, :5], image, grid, 0, 1, False, (True, True))
    *aten.native_layer_norm_backward(\
        image.cos(), image, (7, 9), *aten.native_layer_norm(image, (7, 9), None, None, 0.1)[1:],\
        image[0, 0], image[0, 1], (True, True, True))
    *aten.native_group_norm_backward(\
        image.cos(), image, *aten.native_group_norm(image, None, None, 2, 4, 63, 2, 0.1)[1:],\
        gain, 2, 4, 63, 2, (True, True, True))
    *aten.native_batch_norm_backward(\
        image.cos(), image, gain, None, None, centre, spread, True, 0.1, (True, True, True))
    aten.native_batch_norm_backward(\
        image.cos(), image, gain, centre, spread, None, None, False, 0.1, (True,) * 3)[0]
    aten._batch_norm_no_update(image, gain, shift, centre, spread, 0.1, 0.1)[0]
    aten._batch_norm_with_update(image, gain, shift, centre, spread, 0.1, 0.1)[0]
    *F.max_pool2d(bytes, 3, 2, 1, return_indices=True), F.avg_pool2d(whole, 2, 1, 1)
    F.pixel_unshuffle(whole[..., :4, :], 2), F.unfold(whole > 0, 2, padding=1)
"""
