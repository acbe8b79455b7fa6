"""Small configurations of published vision, speech and diffusion models.

Each entry of ALL makes a module and its inputs. Batch norm is mostly in training mode, so that
the batch's statistics, their gradient and the running averages are compared too.
"""

from functools import partial

import models
import pytest
import torch
from torch import nn

ENCODER = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
    "initializer_range": 0.1,
}
BATCH = 4


def prepared(module):
    """Batch norm trains and dropout does not."""
    models.randomize_vectors(module)
    for layer in module.modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            layer.train()
    return module


def images(side, channels=3):
    return torch.randn(BATCH, channels, side, side)


def torchvision_models():
    return pytest.importorskip("torchvision").models


def resnet():
    family = torchvision_models().resnet
    module = family.ResNet(family.BasicBlock, [1, 1, 1, 1], num_classes=10)
    return prepared(module), {"x": images(64)}


def mobilenet_v2():
    stages = [[1, 16, 1, 1], [4, 24, 2, 2], [4, 32, 1, 2]]
    module = torchvision_models().MobileNetV2(10, inverted_residual_setting=stages)
    return prepared(module), {"x": images(32)}


def mobilenet_v3():
    family = torchvision_models().mobilenetv3
    stage = partial(family.InvertedResidualConfig, dilation=1, width_mult=1)
    stages = [stage(16, 3, 16, 16, True, "RE", 2), stage(16, 5, 48, 16, True, "HS", 1)]
    return prepared(family.MobileNetV3(stages, 32, 10)), {"x": images(32)}


def efficientnet():
    family = torchvision_models().efficientnet
    stages = [family.FusedMBConvConfig(2, 3, 1, 16, 16, 1), family.MBConvConfig(4, 5, 2, 16, 24, 2)]
    return prepared(family.EfficientNet(stages, 0.2, num_classes=10)), {"x": images(32)}


def densenet():
    module = torchvision_models().DenseNet(8, (2, 2), 16, bn_size=2, num_classes=10)
    # In training the next norms undo the first one's scale, whose gradient is then mostly rounding.
    module.train()(images(32))
    return models.randomize_vectors(module), {"x": images(32)}


def shufflenet():
    module = torchvision_models().ShuffleNetV2([2, 1, 1], [8, 16, 32, 48, 64], 10)
    return prepared(module), {"x": images(64)}


def squeezenet():
    return prepared(torchvision_models().squeezenet1_1(num_classes=10)), {"x": images(48)}


def regnet():
    family = torchvision_models().regnet
    stages = family.BlockParams([1, 2], [16, 32], [8, 8], [1.0, 1.0], [2, 2], se_ratio=0.25)
    return prepared(family.RegNet(stages, 10, stem_width=16)), {"x": images(32)}


def swin():
    module = torchvision_models().SwinTransformer(
        [2, 2], 16, [2, 2], [2, 4], [4, 4], num_classes=10
    )
    return prepared(module), {"x": images(20)}


def video_resnet():
    family = torchvision_models().video.resnet
    stem = nn.Sequential(nn.Conv3d(3, 64, 3, 2, 1), nn.BatchNorm3d(64), nn.ReLU())
    block = family.BasicBlock(64, 64, family.Conv2Plus1D)
    module = nn.Sequential(stem, block, nn.AdaptiveAvgPool3d(1))
    return prepared(module), {"input": torch.randn(2, 3, 4, 8, 8)}


def deeplab():
    head = torchvision_models().segmentation.deeplabv3.ASPP(8, [2, 3], 16)
    # The norms would cancel most of a bias's gradient, and leave its rounding.
    module = nn.Sequential(
        nn.Conv2d(3, 8, 3, 2, bias=False), head, nn.Upsample(scale_factor=2, mode="bilinear")
    )
    return prepared(module), {"input": images(20)}


def from_timm(name, side, **sizes):
    module = pytest.importorskip("timm").create_model(name, num_classes=10, **sizes)
    return prepared(module), {"x": images(side)}


def convmixer():
    module = pytest.importorskip("timm").models.ConvMixer(16, 2, num_classes=10)
    return prepared(module), {"x": images(28)}


def from_transformers(head, name, inputs, **sizes):
    hf = models.transformers()
    module = getattr(hf, head).from_config(hf.AutoConfig.for_model(name, **sizes))
    return prepared(module), inputs


def classifier(name, side, **sizes):
    inputs = {"pixel_values": images(side), "labels": torch.randint(2, (BATCH,))}
    return from_transformers("AutoModelForImageClassification", name, inputs, **sizes)


def segformer():
    return from_transformers(
        "AutoModelForSemanticSegmentation",
        "segformer",
        {"pixel_values": images(32), "labels": torch.randint(2, (BATCH, 32, 32))},
        num_encoder_blocks=2,
        depths=[1, 1],
        sr_ratios=[2, 1],
        hidden_sizes=[16, 32],
        patch_sizes=[7, 3],
        strides=[4, 2],
        num_attention_heads=[1, 2],
        mlp_ratios=[2, 2],
        decoder_hidden_size=16,
        initializer_range=0.1,
    )


def clip():
    text = ENCODER | {"vocab_size": models.VOCABULARY, "bos_token_id": 1, "eos_token_id": 2}
    ids = torch.randint(3, models.VOCABULARY, (BATCH, 9))
    return from_transformers(
        "AutoModel",
        "clip",
        {"input_ids": ids, "pixel_values": images(16), "return_loss": True},
        text_config=text,
        vision_config=ENCODER | {"image_size": 16, "patch_size": 4},
        projection_dim=16,
    )


def waveform_encoder(name, **sizes):
    return from_transformers(
        "AutoModel",
        name,
        {"input_values": torch.randn(2, 400)},
        conv_dim=[16, 16],
        conv_kernel=[10, 3],
        conv_stride=[5, 2],
        num_conv_pos_embeddings=8,
        num_conv_pos_embedding_groups=2,
        **ENCODER,
        **sizes,
    )


def transcriber(name, features, **sizes):
    labels = torch.randint(3, models.VOCABULARY, (2, 7))
    return from_transformers(
        "AutoModelForSpeechSeq2Seq",
        name,
        {"input_features": features, "labels": labels, "use_cache": False},
        vocab_size=models.VOCABULARY,
        d_model=32,
        pad_token_id=0,
        bos_token_id=1,
        eos_token_id=2,
        decoder_start_token_id=1,
        init_std=0.1,
        **{f"{side}_{size}": n for side in ("encoder", "decoder") for size, n in TOWER.items()},
        **sizes,
    )


TOWER = {"layers": 1, "attention_heads": 2, "ffn_dim": 48}


def whisper():
    return transcriber("whisper", torch.randn(2, 8, 40), num_mel_bins=8, max_source_positions=20)


def speech_to_text():
    return transcriber(
        "speech_to_text", torch.randn(2, 40, 8), input_feat_per_channel=8, conv_channels=16
    )


def diffusers():
    return pytest.importorskip("diffusers")


LATENTS = {"block_out_channels": (16, 32), "layers_per_block": 1, "norm_num_groups": 4}


def unet():
    module = diffusers().UNet2DModel(
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
        **LATENTS,
    )
    steps = torch.tensor([1, 3, 5, 9])
    return prepared(module), {"sample": images(8), "timestep": steps, "return_dict": False}


def conditioned_unet():
    module = diffusers().UNet2DConditionModel(
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        cross_attention_dim=16,
        attention_head_dim=2,
        **LATENTS,
    )
    return prepared(module), {
        "sample": images(8, channels=4),
        "timestep": torch.tensor([1, 3, 5, 9]),
        "encoder_hidden_states": torch.randn(BATCH, 5, 16),
        "return_dict": False,
    }


def autoencoder():
    module = diffusers().AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
        **LATENTS,
    )
    return prepared(module), {"sample": images(8), "return_dict": False}


PATCHES = ENCODER | {"image_size": 16, "patch_size": 4}
TOKENS = {"img_size": 16, "patch_size": 4, "embed_dim": 32, "depth": 2, "num_heads": 2}
STAGES = {"depths": (1, 1, 1, 1), "dims": (8, 16, 24, 32)}

ALL = {
    "torchvision-deeplab": deeplab,
    "torchvision-densenet": densenet,
    "torchvision-efficientnet": efficientnet,
    "torchvision-mobilenet_v2": mobilenet_v2,
    "torchvision-mobilenet_v3": mobilenet_v3,
    "torchvision-r2plus1d": video_resnet,
    "torchvision-regnet": regnet,
    "torchvision-resnet": resnet,
    "torchvision-shufflenet": shufflenet,
    "torchvision-squeezenet": squeezenet,
    "torchvision-swin": swin,
    "timm-convmixer": convmixer,
    "timm-convnext_v2": partial(from_timm, "convnextv2_atto", 64, **STAGES),
    "timm-deit": partial(from_timm, "deit_tiny_distilled_patch16_224", 16, **TOKENS),
    "timm-eva02": partial(from_timm, "eva02_tiny_patch14_224", 16, **TOKENS),
    "timm-nfnet": partial(from_timm, "test_nfnet", 32),
    "timm-xcit": partial(from_timm, "xcit_nano_12_p8_224", 32, embed_dim=32, depth=1),
    "transformers-beit": partial(
        classifier, "beit", 16, use_relative_position_bias=True, **PATCHES
    ),
    "transformers-clip": clip,
    "transformers-convnext": partial(
        classifier, "convnext", 32, num_stages=2, hidden_sizes=[16, 32], depths=[1, 1]
    ),
    "transformers-dinov2": partial(classifier, "dinov2", 24, **PATCHES),
    "transformers-poolformer": partial(
        classifier, "poolformer", 32, num_encoder_blocks=2, hidden_sizes=[16, 32], depths=[1, 1]
    ),
    "transformers-segformer": segformer,
    "transformers-vit": partial(classifier, "vit", 16, **PATCHES),
    "transformers-conformer": partial(waveform_encoder, "wav2vec2-conformer"),
    "transformers-hubert": partial(waveform_encoder, "hubert", feat_extract_norm="layer"),
    "transformers-speech_to_text": speech_to_text,
    "transformers-wav2vec2": partial(waveform_encoder, "wav2vec2"),
    "transformers-wavlm": partial(waveform_encoder, "wavlm", num_buckets=16),
    "transformers-whisper": whisper,
    "diffusers-autoencoder": autoencoder,
    "diffusers-conditioned_unet": conditioned_unet,
    "diffusers-unet": unet,
}
