"""Image classifiers of many kinds, as Paddle and PyTorch each define them."""

from typing import NamedTuple

CLAS = "paddleclas.ppcls.arch.backbone."
VISION = "paddle.vision.models:"


class Architecture(NamedTuple):
    paddle: str
    torch: str


ARCHITECTURES = {
    "vit_b16": Architecture(
        CLAS + "model_zoo.vision_transformer:ViT_base_patch16_224", "timm:vit_base_patch16_224"
    ),
    "swin_t": Architecture(
        CLAS + "legendary_models.swin_transformer:SwinTransformer_tiny_patch4_window7_224",
        "timm:swin_tiny_patch4_window7_224",
    ),
    "efficientnet_b0": Architecture(CLAS + "model_zoo.efficientnet:EfficientNetB0", "vision:efficientnet_b0"),
    "hgnetv2_b4": Architecture(CLAS + "legendary_models.pp_hgnet_v2:PPHGNetV2_B4", "timm:hgnetv2_b4"),
    "resnext50": Architecture(VISION + "resnext50_32x4d", "vision:resnext50_32x4d"),
    "shufflenet_v2": Architecture(VISION + "shufflenet_v2_x1_0", "vision:shufflenet_v2_x1_0"),
    "convnext_t": Architecture(CLAS + "model_zoo.convnext:ConvNeXt_tiny", "timm:convnext_tiny"),
    "regnetx_4gf": Architecture(CLAS + "model_zoo.regnet:RegNetX_4GF", "timm:regnetx_040"),
    "mobilenet_v3": Architecture(VISION + "mobilenet_v3_large", "vision:mobilenet_v3_large"),
    "vgg16": Architecture(VISION + "vgg16", "vision:vgg16"),
}
